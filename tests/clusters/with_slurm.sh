#!/usr/bin/env bash
# Runs a command beside a one-node Slurm that lives in ./slurm, then lists the jobs left over.
# Call it in network and process namespaces of its own: they confine and end the daemons.
set -euo pipefail
home=$PWD/slurm
mkdir -p "$home"/{state,spool}
head -c 128 /dev/urandom >"$home/munge.key"
chmod 600 "$home/munge.key"
munged --force --socket "$home/munge.sock" --key-file "$home/munge.key" \
  --pid-file "$home/munge.pid" --log-file "$home/munge.log" --seed-file "$home/munge.seed"

export SLURM_CONF=$home/slurm.conf
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
AuthInfo=socket=$home/munge.sock
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/slurmd.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=node NodeAddr=127.0.0.1 CPUs=16 RealMemory=128000
PartitionName=main Nodes=node Default=YES
END
# Slurm's address look-ups fail while 127.0.0.1 is the only address.
ip address add 127.0.0.2/8 dev lo
slurmctld
slurmd -N node
until sinfo --noheader 2>/dev/null | grep -q 'idle '; do sleep 0.2; done

status=0
"$@" || status=$?
for _ in {1..100}; do
  squeue --noheader >jobs-left.txt
  [[ -s jobs-left.txt ]] || break
  sleep 0.2
done
exit $status
