# pip cannot install C++ libraries. With a conda-family tool on PATH a wheel gets the pinned ones, as
# ./dev does, and otherwise the system must have them.
execute_process(
  COMMAND bash -ec [[root=$PWD; source scripts/setup.sh
                     [ -z "$conda" ] || install_conda environment.yml .deps/env]]
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} COMMAND_ERROR_IS_FATAL ANY)
list(PREPEND CMAKE_PREFIX_PATH ${PROJECT_SOURCE_DIR}/.deps/env)
