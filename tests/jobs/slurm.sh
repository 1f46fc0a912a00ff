#!/bin/sh
# Start one Slurm node of 2 x 4 x 2 CPUs. Only for the emulated kernel, whose writes are discarded.
set -e
# Slurm resolves names with AI_ADDRCONFIG, which finds nothing if 127.0.0.1 is the only address.
busybox ip address add 127.0.0.2/8 dev lo
mkdir -p /tmp/slurm/state /tmp/slurm/spool /etc/slurm
cat >/etc/slurm/slurm.conf <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/pgid
TaskPlugin=${TASK_PLUGIN:-task/affinity}
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
StateSaveLocation=/tmp/slurm/state
SlurmdSpoolDir=/tmp/slurm/spool
SlurmdLogFile=/tmp/slurm/node.log
SlurmctldLogFile=/tmp/slurm/controller.log
MessageTimeout=100
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2
PartitionName=all Nodes=localhost Default=YES State=UP
CONF
echo IgnoreSystemd=yes >/etc/slurm/cgroup.conf
mkdir -p /sys/fs/cgroup/system.slice
slurmctld
slurmd
until sinfo -h -o %t | grep -qx idle; do sleep 1; done
