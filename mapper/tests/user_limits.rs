//! A map counts the limits of the user who will run the job.

use rollcall_mapper::{Request, map};
use rollcall_schemas::model::{Cluster, UserLimit};

/// An idle node of 16 cores and 64 bytes, which is asked as the attributes `how` say.
fn node(how: &str, in_availability: &str) -> Cluster {
    let xml = format!(
        "<cluster><node name='n1' state='up' {how}>
           <capability><cpu usable_cores='16' core_order='0-15'/><memory usable_bytes='64'/></capability>
           <availability><cpu free_cores='16'/><memory available_bytes='64'/>{in_availability}</availability>
         </node></cluster>"
    );
    Cluster::from_xml(xml.as_bytes()).unwrap()
}

const DAEMON: &str = "port='7887'";
const OF_OTHERS: &str = "<user_limit usable_cores='2' free_cores='2'/>";

fn limit_of(user: &str, attributes: &str) -> String {
    format!(
        "<user_limit user_key='{}' {attributes}/>",
        UserLimit::key_of(user)
    )
}

/// The ranks that fit, or the refusal's code and the node's reason.
fn outcome(cluster: &Cluster, user: &str, flags: &[(&str, &str)]) -> String {
    let request = Request::from_flags([("np", "1..99")].iter().chain(flags).copied()).unwrap();
    match map(cluster, &request.user(user, &[])) {
        Ok(placement) => placement.ranks().to_string(),
        Err(no_fit) => format!("{}: {}", no_fit.code(), no_fit.rejected[0].reason()),
    }
}

#[test]
fn each_user_gets_what_their_own_limit_leaves() {
    let of_ana = limit_of(
        "ana",
        "usable_cores='8' free_cores='3' usable_bytes='32' available_bytes='9'",
    );
    let cluster = node(
        DAEMON,
        &[&of_ana, &limit_of("root", ""), OF_OTHERS].concat(),
    );
    assert_eq!(outcome(&cluster, "ana", &[]), "3");
    assert_eq!(outcome(&cluster, "root", &[]), "16");
    assert_eq!(outcome(&cluster, "ben", &[]), "2");
    assert_eq!(outcome(&cluster, "ana", &[("mem", "4B")]), "2");

    for (flag, expected) in [
        (
            ("cores", "4"),
            "not_now: 3 cores left of the user's limit, 4 asked",
        ),
        (("cores", "9"), "never: limits the user to 8 cores, 9 asked"),
        (
            ("np", "9"),
            "never: has room for 3 ranks within the user's limit",
        ),
        (
            ("mem", "10B"),
            "not_now: 9 B left of the user's limit, 10 B asked",
        ),
        (
            ("mem", "33B"),
            "never: limits the user to 32 B of memory, 33 B asked",
        ),
    ] {
        assert_eq!(outcome(&cluster, "ana", &[flag]), expected);
    }
}

#[test]
fn over_ssh_the_user_is_the_one_who_has_logged_in() {
    let limits = limit_of("asmith", "own='true' usable_cores='5' free_cores='5'")
        + &limit_of("ana", "usable_cores='7' free_cores='7'")
        + OF_OTHERS;
    assert_eq!(
        outcome(&node("ssh='ssh://n1'", &limits), "on-laptop", &[]),
        "5"
    );
    assert_eq!(
        outcome(&node("ssh='ssh://asmith@n1'", &limits), "ana", &[]),
        "5"
    );
    assert_eq!(outcome(&node(DAEMON, &limits), "on-laptop", &[]), "2");
}

#[test]
fn the_users_claims_count_before_their_load_shows_and_those_of_others_do_not() {
    let limit = limit_of("ana", "usable_cores='8' free_cores='8' claimed_cores='3'");
    let named = "<claim id='a' user='ana' cores='6'/><claim id='b' user='ben' cores='1'/>";
    assert_eq!(
        outcome(&node(DAEMON, &format!("{named}{limit}")), "ana", &[]),
        "2"
    );
    let anonymous = "<claim id='a' cores='3'/><claim id='b' cores='1'/>";
    assert_eq!(
        outcome(&node(DAEMON, &format!("{anonymous}{limit}")), "ana", &[]),
        "5"
    );
}

#[test]
fn a_user_who_is_kept_to_some_cpus_is_given_those() {
    let cluster = node(
        DAEMON,
        "<user_limit usable_cores='2' free_cores='2' cpu_ids='6-7'/>",
    );
    let placement = map(&cluster, &Request::new(2)).unwrap();
    assert_eq!(placement.nodes[0].core_ids, [6, 7]);
}

#[test]
fn limits_that_cannot_be_read_are_not_taken_for_none() {
    let cluster = node(
        DAEMON,
        "<unavailable source='user_limits' code='failed' reason='junk'/>",
    );
    let expected = "not_now: it does not report its limits on users: junk";
    assert_eq!(outcome(&cluster, "ana", &[]), expected);
}
