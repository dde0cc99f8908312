#!/bin/sh
# Installs ed and the C library under it, uses it, and removes it. Its maintainer scripts keep the `editor` alternative.
set -eu
mkdir -p /var/lib/dpkg /var/log
touch /var/lib/dpkg/status
dpkg -i /input/*.deb >&2
dpkg-query --show --showformat 'PASS: ${Package} is ${db:Status-Status}\n'
echo "PASS: postinst made the editor $(readlink /etc/alternatives/editor)"
printf 'a\nPASS: the editor runs\n.\np\nQ\n' | editor -s
dpkg --remove ed >&2
[ -L /etc/alternatives/editor ] || echo "PASS: prerm took the editor away"
