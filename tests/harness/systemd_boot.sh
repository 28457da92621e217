#!/bin/sh
# Executes systemd in a new root. Run by systemd.py as process 1 of new namespaces.
# Arguments: a directory that holds etc, opt and var, then pairs of a directory to bind and its mount point.
set -eu
source_directory=$1
shift
root=$source_directory/root
mkdir "$root"
mount -t tmpfs -o mode=755 tmpfs "$root"
cd "$root"
mkdir usr etc opt var proc sys dev run tmp root home old
chmod 1777 tmp
for name in bin sbin lib lib64; do ln -s "usr/$name" "$name"; done
for name in etc opt var; do mount --bind "$source_directory/$name" "$name"; done
mount --bind -o ro /usr usr
while [ $# -gt 0 ]; do
    mkdir -p ".$2"
    mount --bind -o ro "$1" ".$2"
    shift 2
done

mount -t tmpfs -o mode=755 tmpfs dev
for name in null zero full random urandom tty; do cp -a "/dev/$name" dev/; done
mkdir dev/pts dev/shm
mount -t tmpfs -o mode=755 tmpfs run
mount -t proc proc proc
# The kernel's settings belong to the host, and process 1 would change some.
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup

pivot_root . old
umount -l /old
mount --make-rshared /
# systemd brings loopback up. Only the units in /etc/systemd/system exist, so none of the host's services start.
exec env -i container=test SYSTEMD_UNIT_PATH=/etc/systemd/system \
    /usr/bin/setpriv --bounding-set=-sys_time,-sys_module,-sys_boot,-sys_rawio \
    /lib/systemd/systemd --system --unit=basic.target --log-target=null
