//! Today's programs open the files that a release has stored, and write files that it could open.
//! The daemon's configs are read in `daemon.rs`, and NATS has `nats.rs`.

use std::time::Duration;

use rollcall_testbed::{Daemon, finish, wait_for};

use crate::harness::compare::{Comparison, Form};
use crate::harness::machine::{Machine, history_file};
use crate::harness::release::{RELEASES, files_under};
use crate::harness::site::Site;

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn the_users_config_gives_the_same_hosts_and_groups() {
    for release in RELEASES {
        let site = Site::with_released_daemons(release);
        site.check_all("user-config.json", Comparison::default());
    }
}

/// The values of `flops.core` that the daemon reports, newest first.
fn recent_flops(daemon: &Daemon) -> Option<String> {
    let capability = daemon.ask("send capability\n").capability?;
    let mut benchmarks = capability.benchmarks.iter();
    let flops = benchmarks.find(|benchmark| benchmark.name.as_deref() == Some("flops.core"))?;
    flops.recent.clone()
}

#[test]
fn a_history_is_read_with_its_dates_and_left_as_it_is() {
    for release in RELEASES {
        let site = Site::new(release);
        let machine = Machine::new(&site);
        machine.restore_history("n1", 5 * HOUR);
        let before = site.read(&history_file("n1"));

        let daemon = machine.start_daemon("n1", &["--no-benchmarks"]);
        assert_eq!(recent_flops(&daemon).as_deref(), Some("60 59"));
        let capability = daemon.ask("send capability\n").capability.unwrap();
        let age_s = capability.benchmarks[0].age_s.unwrap();
        assert_eq!((age_s / 3600.0).round(), 5.0);
        assert_eq!(site.read(&history_file("n1")), before);
    }
}

#[test]
fn a_new_run_is_added_to_a_history_in_its_format() {
    let comparison = Comparison {
        varying: &[".count", ".last_unix_s", ".values"],
    };
    for release in RELEASES {
        let site = Site::new(release);
        let machine = Machine::new(&site);
        machine.restore_history("n1", 48 * HOUR);
        let before = site.read(&history_file("n1"));

        let daemon = machine.start_daemon("n1", &[]);
        let recent = wait_for("a third run", || {
            recent_flops(&daemon).filter(|recent| recent != "60 59")
        });
        assert_eq!(recent, "59 60 59");
        let after = site.read(&history_file("n1"));
        if let Err(difference) = comparison.outputs(Form::Json, &before, &after) {
            panic!("the history: {difference}");
        }
    }
}

#[test]
fn claims_and_drains_are_listed_counted_and_left_as_they_are() {
    // A file that names no user belongs to whoever has copied it here.
    let comparison = Comparison {
        varying: &[".user"],
    };
    for release in RELEASES {
        let site = Site::with_released_daemons(release);
        let names = files_under(&release.path("recorded/claims"));
        for name in &names {
            site.write(
                &format!("claims/{name}"),
                release.text(&format!("recorded/claims/{name}")),
            );
        }
        site.check_all("claims.json", comparison);

        let listing = finish(
            site.command("rollcall")
                .args(["claims", "--format", "json"]),
        )
        .success();
        let listing: serde_json::Value = serde_json::from_str(&listing).unwrap();
        let made_by_the_service = &listing["claims"][2];
        assert_eq!(made_by_the_service["user"], "ana");
        let hours_left = made_by_the_service["expires_in_s"].as_f64().unwrap() / 3600.0;
        assert_eq!(hours_left.round(), 2.0);

        for name in &names {
            let recorded = release.text(&format!("recorded/claims/{name}"));
            assert_eq!(site.read(&format!("claims/{name}")), recorded);
        }
    }
}

/// Users of one directory may run different releases, so each must read the other's files.
#[test]
fn a_new_claim_and_a_new_drain_have_all_that_the_release_reads() {
    let comparison = Comparison {
        varying: &[".granted_unix_s"],
    };
    for release in RELEASES {
        let site = Site::with_released_daemons(release);
        site.claim_and_drain(&[]);

        let mut written = files_under(&site.path("claims"));
        written.retain(|name| name.ends_with(".json"));
        assert_eq!(written.len(), 2, "{written:?}");
        for name in written {
            let today = site.read(&format!("claims/{name}"));
            let has_a_twin = files_under(&release.path("recorded/claims"))
                .iter()
                .any(|twin| {
                    let recorded = release.text(&format!("recorded/claims/{twin}"));
                    comparison.outputs(Form::Json, &recorded, &today).is_ok()
                });
            assert!(has_a_twin, "{name} is like no file of the release: {today}");
        }
    }
}
