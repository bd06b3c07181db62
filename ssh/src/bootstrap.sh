#!/bin/sh
# Starts Rollcall on a node, and asks for a copy if none fits. Its lines are joined, and pass through the login shell
# between single quotes. So that bash, zsh, fish and tcsh read them alike, they hold no single quote, backslash or
# exclamation mark.
trust=$1 protocol=$2 role=$3 hash=$4 cache=${5:-${XDG_CACHE_HOME:-$HOME/.cache}/rollcall}
copy=$cache/rollcall-$hash
say() { echo; echo "@rollcall@ $*"; }
fail() { say "$@"; exit 1; }
fits() { [ -x "$1" ] && [ "$("$1" agent fits "$protocol" 2>/dev/null </dev/null)" = fits ]; }
start() { say ready; exec "$1" agent "$role"; }
# A cache under /tmp may have been made by someone else.
# shellcheck disable=SC3067
ours() { [ -O "$cache" ] && [ -O "$1" ]; }
cached() { ours "$copy" && fits "$copy"; }

# A copy is all but always sound, so it is started untested, and says by itself that it is ready. If it does not, the
# caller logs in again without that trust.
[ "$trust" = trusting ] && ours "$copy" && [ -x "$copy" ] && say trying && exec "$copy" agent "$role" --greet "$protocol"
cached && start "$copy"
for installed in "$(command -v rollcall)" "$HOME/.local/bin/rollcall"; do
    fits "$installed" && start "$installed"
done
say bare "$(uname -sm)"
read -r bytes || exit 1
why=$(umask 077; mkdir -p "$cache" 2>&1) || fail unwritable "$why"
ours "$cache" || fail unwritable "it belongs to another user"

# Of the nodes that share a home, one copies. The lock only saves work, so one that was left behind is passed over.
tries=0
until mkdir "$copy.lock" 2>/dev/null || [ $tries = 75 ]; do
    [ -d "$copy.lock" ] || break
    say waiting
    sleep 0.2 2>/dev/null || sleep 1
    cached && start "$copy"
    tries=$((tries + 1))
done
draft=
tidy() { rm -f "$draft"; rmdir "$copy.lock" 2>/dev/null; }
trap tidy EXIT
trap exit HUP INT PIPE TERM
cached && { tidy; start "$copy"; }

made=$(mktemp "$cache/rollcall-draft.XXXXXX" 2>&1) || fail unwritable "$made"
draft=$made
say send "$cache"
why=$(head -c "$bytes" 2>&1 >"$draft") || fail unwritable "$why"
sum=$(sha256sum 2>&1 <"$draft") || fail unchecked "$sum"
[ "${sum%% *}" = "$hash" ] || fail damaged
chmod 700 "$draft"
fits "$draft" || fail unfit "$("$draft" agent fits "$protocol" 2>&1 </dev/null)"
# Over NFS, to replace a program would kill the processes that run it on other nodes.
ln "$draft" "$copy" 2>/dev/null || cached || why=$(mv -f "$draft" "$copy" 2>&1) || fail unwritable "$why"
tidy
find "$cache" -maxdepth 1 -type f -regex ".*/rollcall-[0-9a-f]*" -mtime +90 -atime +90 -delete 2>/dev/null
start "$copy"
