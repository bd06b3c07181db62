//! The host files of Ansible, GNU parallel, Slurm and Open MPI's ranks, and the limits on all files.

use rollcall_collector::{Groups, Host, HostFile, HostFormat};

/// A host as `NAME[=LOGIN][/SLOTS]`, where the login is that of ssh.
fn describe(host: &Host) -> String {
    let mut text = host.name().to_owned();
    if host.is_ssh() {
        text += &format!("={}@{}", host.user().unwrap_or_default(), host.port());
    }
    if let Some(slots) = host.slot_limit() {
        text += &format!("/{slots}");
    }
    text
}

fn describe_all<'a>(hosts: impl Iterator<Item = &'a Host>) -> String {
    hosts.map(describe).collect::<Vec<_>>().join(" ")
}

/// The same file as Windows and editors save it.
fn variants(text: &str) -> Vec<Vec<u8>> {
    let with_mark = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    vec![
        text.into(),
        with_mark
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect(),
        with_mark
            .encode_utf16()
            .flat_map(u16::to_be_bytes)
            .collect(),
        with_mark.into(),
        text.replace('\n', "\r").into(),
        text.replace('\n', " \t\n\n")
            .replace("\\ \t\n\n", "\\\n")
            .into(),
        text.replace(' ', "\u{a0}\t").replace('=', " = ").into(),
        [b"# caf\xe9\n", text.trim_end().as_bytes()].concat(),
    ]
}

/// Checks the hosts of each variant of a file, and those of some node sets beside it.
#[track_caller]
fn assert_reads(text: &str, format: HostFormat, hosts: &str, sets: &[(&str, &str)]) {
    for (number, content) in variants(text).iter().enumerate() {
        let mut groups = Groups::default();
        let file = HostFile::read(content, None, &mut groups).unwrap();
        assert_eq!(file.format, format, "variant {number}");
        assert_eq!(describe_all(file.hosts.iter()), hosts, "variant {number}");
        for (set, members) in sets {
            let found = groups.hosts(set).unwrap();
            assert_eq!(
                describe_all(found.iter()),
                *members,
                "{set} in variant {number}"
            );
        }
    }
}

fn refusal(text: &str) -> String {
    let outcome = HostFile::read(text.as_bytes(), None, &mut Groups::default());
    outcome.unwrap_err().to_string()
}

#[test]
fn an_ansible_inventory_has_ranges_groups_and_inherited_logins() {
    let inventory = r#"
; The head comes first.
head:2200 motd="a # b" ansible_user=admin path="{{ home }}/bin"
g08

[gpu]  # the workstations
g[08:10:2]
g10 ansible_user=cy

[db]
db-[a:b] ansible_connection=local

[cpu]
n[:1]

[lab:children]
gpu
db

[gpu:vars]
ansible_user='ana'

[lab:vars]
ansible_user=bo
ansible_port=2222
"#;
    let gpus = "g08=ana@2222 g10=cy@2222";
    let hosts = format!("head=admin@2200 {gpus} db-a db-b n0 n1");
    let sets = [
        ("@gpu", gpus),
        ("@lab!@gpu", "db-a db-b"),
        ("@ungrouped", "head=admin@2200"),
        ("@all", &hosts),
        ("g08", "g08=ana@2222"),
    ];
    assert_reads(inventory, HostFormat::Ansible, &hosts, &sets);
}

#[test]
fn an_inventory_needs_no_sections_and_takes_ipv6() {
    let hosts = "n1 n2 2001:db8::1 2001:db8::2=@2222";
    let inventory = "n[1:2]\n2001:db8::1\n[2001:db8::2]:2222\n";
    assert_reads(inventory, HostFormat::Ansible, hosts, &[]);
    assert_reads(
        "[::1]:9000\n[fe80::1]\n",
        HostFormat::Plain,
        "::1 fe80::1",
        &[],
    );
}

#[test]
fn gnu_parallel_has_slots_logins_and_groups() {
    let list =
        "n1\n8/n2\n@gpu+big/2/ana@g1\n4/ssh -p 2222 -l bo g2\n@gpu//usr/bin/ssh g3:23\n2/::1\n";
    let hosts = "n1 n2/8 g1=ana@22/2 g2=bo@2222/4 g3=@23 ::1/2";
    let sets = [("@gpu", "g1=ana@22/2 g3=@23"), ("@big", "g1=ana@22/2")];
    assert_reads(list, HostFormat::Parallel, hosts, &sets);
    assert_reads(
        "ssh n1\nssh ana@n2\n",
        HostFormat::Parallel,
        "n1=@22 n2=ana@22",
        &[],
    );
    assert_reads("/usr/bin/ssh n1\n", HostFormat::Parallel, "n1=@22", &[]);

    let file = HostFile::read(b"ssh slots=2", None, &mut Groups::default()).unwrap();
    assert_eq!(describe_all(file.hosts.iter()), "ssh/2");
    let file = HostFile::read(b"n1,n2,:", None, &mut Groups::default()).unwrap();
    assert_eq!(file.hosts.iter().len(), 3);
}

#[test]
fn a_slurm_conf_has_its_nodes_partitions_and_node_sets() {
    let config = r#"
ClusterName=lab
SlurmctldHost=head(192.0.2.1)
NodeName=DEFAULT CPUs=64 Features=x86
NodeName=n[1-2] RealMemory=1000 \
    State=UNKNOWN
nodename=g[01-02] Feature=gpu,x86 NodeAddr=192.0.2.[11-12] Reason="in repair" # two cards
NodeName=new[1-9] State=FUTURE
NodeSet=cards Feature=gpu
PartitionName=DEFAULT Nodes=ALL
PartitionName=batch Default=YES
PartitionName=mixed Nodes=n[2,1],cards,new1
"#;
    let hosts = "n1 n2 g01 g02";
    let sets = [
        ("@batch", hosts),
        ("@cards", "g01 g02"),
        ("@mixed", "n2 n1 g01 g02"),
    ];
    assert_reads(config, HostFormat::Slurm, hosts, &sets);
}

#[test]
fn a_rankfile_gives_each_host_a_slot_for_each_rank() {
    let rankfile = "rank 0=n1 slot=0-1\nrank 1=n2 slot=1:0,2\nrank 2=n1 slot=2\n";
    assert_reads(rankfile, HostFormat::Rankfile, "n1/2 n2/1", &[]);
}

#[test]
fn our_own_csv_is_read_as_a_spreadsheet_saves_it() {
    for csv in [
        "name,state,reason\nn1,up,\nn2,down,\"a, b\"\n",
        "\u{feff}State;Name\r\nup;n1\r\n;\r\ndown; n2\r\n \r\n",
        "\"name\"\t\"state\"\n\"n1\"\tup\nn2\tup",
    ] {
        let file = HostFile::read(csv.as_bytes(), None, &mut Groups::default()).unwrap();
        assert_eq!(describe_all(file.hosts.iter()), "n1 n2", "{csv}");
    }
}

#[test]
fn what_cannot_be_read_whole_is_refused_with_its_cause() {
    for (text, cause) in [
        ("[a]\nn[3:1]", "line 2: 'n[3:1]': a range is like"),
        ("[a]\nn1 n2", "line 2: 'n2': expected NAME=VALUE"),
        ("[a]\nn1 x='y", "line 2: 'n1': a quote is not closed"),
        (
            "[a]\nn1 ansible_host='{{ ip }}'",
            "line 2: 'n1': its ansible_host is a template",
        ),
        (
            "[a]\nn1\n[all:vars]\nansible_user={{ me }}",
            "its ansible_user is a template",
        ),
        (
            "[Web]\nn1\n[web]\nn2",
            "line 3: 'web': there is a group Web too",
        ),
        (
            "[gpu]\nn1\n[lab:children]\ngpus",
            "'gpus': it is a child of lab, but has no section",
        ),
        (
            "all:\n  hosts:\n    n1:\n",
            "'YAML': only Ansible's INI inventory",
        ),
        (
            "ClusterName=a\nInclude nodes/*.conf",
            "Slurm reads no pattern",
        ),
        ("ClusterName=Lab\nInclude %c.conf", "line 2: 'lab.conf'"),
        ("[a]\nn1 ansible_user='a;b'", "a user's name has only"),
        ("[a]\nn1 ansible_host=-oProxyCommand", "a host name has"),
        (
            "[a:children]\nb\n[b:children]\na",
            "the group contains itself",
        ),
        ("[a]\nn[1:9999][1:9999]", "limit of 1000000 names"),
        ("2/ssh -i key n1", "put -i into ~/.ssh/config"),
        ("2/ana:secret@n1", "line 1: 'n1': a login with a password"),
        (
            "NodeName=n[1-3] NodeAddr=a[1-2]",
            "fewer entries than NodeName",
        ),
        ("NodeName=n1\nInclude more.conf", "line 2: 'more.conf'"),
        ("rank 0=n1 slot=0\nn2", "line 2: 'n2': in a rankfile"),
    ] {
        let message = refusal(text);
        assert!(message.contains(cause), "{text}: {message}");
    }
}

#[test]
fn attributes_are_limited_for_the_whole_file_however_they_are_laid_out() {
    let attributes: Vec<String> = (0..250).map(|number| format!("a{number}=x")).collect();
    let one_line = format!("n[1-65536] {}", attributes.join(","));
    let many_lines: String = attributes
        .iter()
        .map(|one| format!("n[1-65536] {one}\n"))
        .collect();
    for text in [one_line, many_lines] {
        assert!(refusal(&text).contains("more than the limit of 4000000 attributes"));
    }

    let within_limit = format!("n[1-65536] {}", attributes[..60].join(","));
    let file = HostFile::read(within_limit.as_bytes(), None, &mut Groups::default()).unwrap();
    assert_eq!(file.hosts.iter().len(), 65_536);
}

#[test]
fn what_is_copied_to_each_host_or_partition_is_limited() {
    let long = "x".repeat(1 << 20);
    let inventory = format!("[a]\nn[1:60000]\n[a:vars]\nansible_user={long}");
    assert!(refusal(&inventory).contains("a user's name has only"));

    let nodes = (0..2000).map(|number| format!("NodeName={}{number}\n", &long[..200]));
    let partitions = (0..2000).map(|number| format!("PartitionName=p{number} Nodes=ALL\n"));
    let config: String = nodes.chain(partitions).collect();
    assert!(refusal(&config).contains("more than the limit of 64 MiB"));
}
