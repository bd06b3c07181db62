//! The C and Python programs that were written against a release work with today's packages, which
//! `tests/system/run` has made.

use rollcall_testbed::finish;

use crate::harness::release::{RELEASES, in_project};
use crate::harness::site::Site;

/// Runs a script on each release's site, where `$FROZEN` is the release's folder.
fn run_on_each_site(script: &str) {
    for release in RELEASES {
        let site = Site::with_released_daemons(release);
        let mut shell = site.command("sh");
        shell
            .args(["-ec", script])
            .env("FROZEN", release.path(""))
            .env("PACKAGES", in_project("target/packages"));
        finish(&mut shell).success();
    }
}

/// Builds the C program with the header in `include`, and runs it with today's library.
fn run_c_program(include: &str) {
    run_on_each_site(&format!(
        r#"tar -xf "$PACKAGES"/librollcall-*.tar.gz --strip-components=1
        gcc -std=c99 -Wall -Wextra -Werror -Wno-deprecated-declarations -I "{include}" \
            "$FROZEN/c/program.c" -L lib -l:librollcall.so.0 -o program
        LD_LIBRARY_PATH=lib ./program"#
    ));
}

#[test]
fn a_c_program_built_with_the_released_header_runs_with_todays_library() {
    run_c_program("$FROZEN/c");
}

#[test]
fn the_same_c_program_builds_with_todays_header() {
    run_c_program("include");
}

#[test]
fn a_python_program_runs_with_todays_wheel() {
    run_on_each_site(
        r#"python3 -m zipfile -e "$PACKAGES"/rollcall-*.whl wheel
        PYTHONPATH=wheel python3 "$FROZEN/python/program.py""#,
    );
}
