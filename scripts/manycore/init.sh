#!/busybox sh
# The guest's first process: lay a throw-away overlay on the host's files, and run /command.
set -e  # a failed step ends init; the kernel panics and QEMU exits
/busybox mkdir -p /bin /proc /sys /host /rw /new; /busybox --install -s /bin; export PATH=/bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
for module in /*.ko; do insmod $module; done
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t tmpfs rw /rw; mkdir /rw/upper /rw/work
mount -t overlay -o lowerdir=/host,upperdir=/rw/upper,workdir=/rw/work root /new
mount -t cgroup2 cgroup2 /sys/fs/cgroup; echo +cpu +cpuset >/sys/fs/cgroup/cgroup.subtree_control
mkdir /dev/shm /dev/pts; mount -t tmpfs shm /dev/shm; mount -t devpts pts /dev/pts
ln -s /proc/self/fd /dev/fd; ln -s fd/0 /dev/stdin; ln -s fd/1 /dev/stdout; ln -s fd/2 /dev/stderr
for dir in proc sys dev; do mount -o rbind /$dir /new/$dir; done
ip link set lo up; hostname localhost; echo 127.0.0.1 localhost >/new/etc/hosts
# Virtio ports 1-3 carry stdout, stderr and the exit status back to the host.
until [ -e /dev/vport*p3 ]; do sleep 0.1; done; port=$(echo /dev/vport*p3); port=${port%3}
mkfifo /out /err; cat /out >${port}1 & out=$!; cat /err >${port}2 & err=$!
echo "manycore: ready"
set +e; (exec chroot /new /bin/sh -c "$(cat /command)" </dev/null >/out 2>/err); status=$?
# Whatever COMMAND left running in the guest would hold the pipes open.
kill -9 $(ls /proc | grep '^[0-9]' | grep -vxE "1|$out|$err") 2>/dev/null; wait $out $err
echo $status >${port}3; sleep 60
