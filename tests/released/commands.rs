//! Today's commands against released daemons: their flags, exit codes and outputs for programs.

use rollcall_testbed::finish;

use crate::harness::compare::Comparison;
use crate::harness::machine::Machine;
use crate::harness::release::RELEASES;
use crate::harness::site::Site;

#[test]
fn every_command_flag_and_listed_value_is_still_taken() {
    for release in RELEASES {
        let site = Site::new(release);
        for line in release.text("recorded/flags.txt").lines() {
            let words: Vec<&str> = line.split(' ').collect();
            // A program checks each word before --help, and then does nothing else.
            let ended = finish(site.command(words[0]).args(&words[1..]).arg("--help"));
            assert_eq!(ended.code, Some(0), "{line}: {}", ended.stderr);
        }
    }
}

#[test]
fn each_command_exits_as_it_did_and_its_output_holds_all_that_it_had() {
    for release in RELEASES {
        let site = Site::with_released_daemons(release);
        // `rollcalld --check-config` needs its root to exist.
        let _machine = Machine::new(&site);
        site.check_all("commands.json", Comparison::default());
    }
}
