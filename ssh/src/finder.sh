#!/bin/sh
# Runs Rollcall on a node where it may be only a copy in the cache. Its lines are joined. The caller
# sets these variables, whose long names leave those of the job alone.
# shellcheck disable=SC2154,SC3067
rollcall_copy=${rollcall_cache:-${XDG_CACHE_HOME:-$HOME/.cache}/rollcall}/rollcall-$rollcall_hash
[ -O "$rollcall_copy" ] || rollcall_copy=
[ "$(uname -n)" = "$rollcall_caller" ] || rollcall_program=
for rollcall_found in "$rollcall_program" "$rollcall_copy" "$(command -v rollcall)" "$HOME/.local/bin/rollcall"; do
    [ -x "$rollcall_found" ] && exec "$rollcall_found" "$rollcall_subcommand" "$@"
done
echo "rollcall: $rollcall_subcommand is not found on $(uname -n): it has neither Rollcall nor a copy" >&2
exit 127
