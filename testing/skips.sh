#!/usr/bin/env bash
# skips.sh BUILD [--strict] lists what the last `./dev test` skipped there, which ctest hides along
# with the output of each test that passes. With --strict, as in CI, it lists only the skips that
# expected_skips.txt does not allow, and fails if there is one.
set -euo pipefail

skips=$({
  sed -n 's/.*<testcase name="\([^"]*\)".* status="\(notrun\|disabled\)".*/skipped the whole test \1/p' \
    "$1/tests.xml"
  # A conformance case has its reason on the next line.
  sed -n "/^skipped /{/' on [^ ]*\$/N;s/\\n */: /;p}" "$1/Testing/Temporary/LastTest.log"
} | sort | uniq -c)

if [[ ${2:-} != --strict ]]; then
  [[ -z $skips ]] || echo "$skips"
elif grep -vE -e '^$' -f <(sed '/^#/d; /^$/d' "$(dirname "$0")/expected_skips.txt") <<<"$skips"; then
  echo "FAILED: testing/expected_skips.txt does not allow those skips" >&2
  exit 1
fi
