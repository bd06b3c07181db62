# What each package holds, for packaging/build. `format` is deb, rpm or tar.
# shellcheck shell=bash disable=SC2154

# put DIRECTORY FILE...; a last word of "as NAME" renames the one file.
put() {
    if [ "${3:-}" = as ]; then install -D -m 644 "$2" "$root/$1/$4"; else install -D -m 644 -t "$root/$1" "${@:2}"; fi
}

program() {
    for name in "$@"; do
        install -D --strip -t "$root/usr/bin" "$programs/$name"
    done
}

node() {
    program rollcalld rollcall-bench
    put usr/share/man/man1 "$work/man/rollcalld.1.gz"
    put usr/share/man/man8 "$work/man/rollcall-bench.8.gz"
    put etc/rollcall daemon/rollcalld.toml
    put usr/lib/systemd/system packaging/node/rollcalld.{service,socket}
    put usr/lib/sysusers.d packaging/node/sysusers.conf as rollcall.conf
    put "$docs/examples" packaging/node/xinetd.conf
    install -t "$root/$docs/examples" plugins/examples/*
    put "$docs" schemas/rollcall.xsd
}

client() {
    program rollcall
    put usr/share/man/man1 "$work"/man/{rollcall,rollcall-*}.1.gz
    put etc/rollcall packaging/client/config.toml
    put usr/lib/systemd/system packaging/client/rollcall-serve.service
    install -D -t "$root/usr/libexec/rollcall" packaging/client/slurm-health
    put usr/share/rollcall packaging/monitoring/alerts.yml
    put usr/lib/sysusers.d packaging/client/sysusers.conf as rollcall-serve.conf
    put usr/share/bash-completion/completions "$work/bash" as rollcall
    put "usr/share/zsh/$([ "$format" = deb ] && echo vendor-completions || echo site-functions)" "$work/zsh" as _rollcall
    put usr/share/fish/vendor_completions.d "$work/fish" as rollcall.fish
    put "$docs" README.md
    put "$docs/docs" docs/*
    # The files that the manual links to.
    grep -ohP '\]\(\.\./\K[^)#]+' docs/*.md | sort -u | xargs -I{} find {} -type f | while read -r file; do put "$docs/${file%"${file##*/}"}" "$file"; done
}

library() {
    install -D --strip "$built/librollcall.so" "$root/usr/$lib/librollcall.so.0"
}

header() {
    put usr/include bindings/c/rollcall.h
    put "$docs/examples" bindings/c/examples/*
    # shellcheck disable=SC2016
    sed "s|@PREFIX@|$([ "$format" = tar ] && echo '${pcfiledir}/../..' || echo /usr)|; s|@LIB@|$lib|; s|@VERSION@|$version|" \
        bindings/c/rollcall.pc.in >"$work/rollcall.pc"
    put "usr/$lib/pkgconfig" "$work/rollcall.pc"
    # cargo-generate-rpm takes no links, so there it is a linker script.
    if [ "$format" = rpm ]; then echo 'INPUT(librollcall.so.0)' >"$root/usr/$lib/librollcall.so"; else ln -s librollcall.so.0 "$root/usr/$lib/librollcall.so"; fi
}

licences() {
    put "$docs" packaging/copyright LICENSE-MIT
    [ "$format" = deb ] || put "$docs" LICENSE-APACHE
    [ "$1" = header ] || put "$docs" "$work/third-party-licences.gz"
}
