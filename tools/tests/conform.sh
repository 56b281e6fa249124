#!/bin/sh
# conform.sh HEDDLE DEVICE OPTION...: conformance as a CTest test, where 77 means skipped.
if ! reason=$("$1" run quant.int8_pack --device "$2" 2>&1 >/dev/null); then
  case $reason in
    *"cannot be used"* | *"lists no device"* | *"is installed"* | *"not installed"*)
      echo "skipped conformance: $reason"
      exit 77
      ;;
  esac
fi
heddle=$1 device=$2
shift 2
# A seed for each vector width, so that the samples differ.
exec "$heddle" conform --device "$device" --seed "${LP_NATIVE_VECTOR_WIDTH:-0}" --jobs 1 "$@"
