#!/bin/sh
# What a deb or an rpm does for its service. packaging/build fills in the marked words, once for each of its scripts.
set -e
script=@SCRIPT@ unit=@UNIT@ user=@USER@ is_on_by_default=@ON@

systemd() {
    [ ! -d /run/systemd/system ] || "$@" >/dev/null || true
}

# A script gets dpkg's word, or from rpm the number of versions that will be installed.
case $script:$1 in
postinst:configure | postinst:abort-*)
    systemd-sysusers "$user.conf"
    # It keeps the admin's choice through an upgrade, and through a removal that is no purge.
    if { $is_on_by_default || deb-systemd-helper debian-installed "$unit"; } && deb-systemd-helper --quiet was-enabled "$unit"; then
        deb-systemd-helper enable "$unit" >/dev/null || true
    fi
    systemd systemctl daemon-reload
    systemd deb-systemd-invoke restart "$unit"
    ;;
prerm:remove)
    systemd deb-systemd-invoke stop "${unit%.*}.socket" "$unit" 2>/dev/null
    ;;
postrm:remove | postun:0)
    systemd systemctl daemon-reload
    ;;
postrm:purge)
    for link in /etc/systemd/system/*.wants/"${unit%.*}".*; do rm -f "$link"; done
    ! command -v deb-systemd-helper >/dev/null || deb-systemd-helper purge "$unit" >/dev/null || true
    rm -rf "/var/lib/${user:?}"
    ;;
post:1)
    systemd-sysusers "$user.conf"
    systemd systemctl daemon-reload
    ! $is_on_by_default || systemctl --no-reload --quiet preset "$unit" || true
    ;;
post:*)
    systemd-sysusers "$user.conf"
    systemd systemctl daemon-reload
    systemd systemctl try-restart "$unit"
    ;;
preun:0)
    for each in "${unit%.*}.socket" "$unit"; do
        systemd systemctl stop "$each" 2>/dev/null
        systemctl --no-reload --quiet disable "$each" 2>/dev/null || true
    done
    ;;
esac
