#!/usr/bin/env bash
# test.sh MPIRUN PROGRAM: runs the example on this machine alone, whatever its user and cores.
set -euo pipefail
mpirun=$1 program=$2

if [[ $("$mpirun" --version) != *"Open MPI"* && $("$mpirun" --version) != *OpenRTE* ]]; then
  echo "skipped example.tensor_parallel: it needs Open MPI, and $mpirun is another"
  exit 77
fi
# A container's user is often root.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
# Ranks talk through shared memory.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_coll=^ucc,hcoll OMPI_MCA_osc=sm
# Nothing is started on another host, so ssh need not be installed. Open MPI 4 reads this from
# OMPI_, and 5 from PRTE_.
export OMPI_MCA_plm_rsh_agent=false PRTE_MCA_plm_ssh_agent=false
# hwloc would look for X displays.
export HWLOC_COMPONENTS=-gl
# Open MPI keeps memory until the process ends.
export ASAN_OPTIONS=detect_leaks=0

# ranks COUNT [DEVICE...]
ranks() {
  "$mpirun" --oversubscribe --bind-to none --timeout 300 -n "$1" "$program" "${@:2}" | tee -a /dev/stderr
}

two=$(ranks 2)
[[ $two == *"down q6_k[64,512]"* && $two == *"down q6_k[64,768]"* ]]
[[ $two == *"matches one rank's answer,"* && $two == *"matches the host reference,"* ]]

three=$(ranks 3 reference reference:sm_80)
[[ $three == *"rank 1 on reference:sm_80"* && $three == *"matches the host reference,"* ]]

# One rank's failure ends the others, which would otherwise wait for it.
if failure=$(ranks 2 reference no-such-device 2>&1); then exit 1; fi
[[ $failure == *no-such-device* && $failure != *"time limit"* ]]
