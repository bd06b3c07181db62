//! Names nodes in commands that must work as they are printed.

use rollcall_schemas::DEFAULT_PORT;
use rollcall_schemas::model::Node;
use rollcall_schemas::nodeset::fold;

use crate::doctor::Finding;

/// `word` as a shell must be given it.
pub fn quoted(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| word.into(), Into::into)
}

/// A node set that asks `nodes` in the way in which they have been asked.
pub fn node_set<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> String {
    // A name with a colon is not folded, so that of the scheme is left out meanwhile.
    let entries = nodes
        .into_iter()
        .map(|node| entry(node).replace("://", "//"));
    let entries: Vec<String> = entries.collect();
    fold(entries.iter().map(String::as_str)).replace("//", "://")
}

fn entry(node: &Node) -> String {
    let name = node.reachable_name();
    let scheme = if node.tls == Some(true) { "tls" } else { "tcp" };
    match (&node.ssh, node.port) {
        (Some(entry), _) => entry.clone(),
        (None, None) => format!("local://{name}"),
        (None, Some(port)) if port == u32::from(DEFAULT_PORT) && scheme == "tcp" => name.into(),
        (None, Some(port)) if name.contains(':') => format!("{scheme}://[{name}]:{port}"),
        (None, Some(port)) => format!("{scheme}://{name}:{port}"),
    }
}

/// The next step of `finding`, with the names in its command filled in. `nodes` are all that have
/// the finding, and `source_flags` say where the command is to ask for them.
pub fn next_step_for<'a>(
    finding: &Finding,
    nodes: impl IntoIterator<Item = &'a Node>,
    source_flags: &str,
) -> String {
    if let Some((before, after)) = finding.next_step.split_once("NODE`") {
        let set = quoted(&node_set(nodes));
        // A service starts no benchmark.
        let flags = if before.contains("`rollcall bench") {
            ""
        } else {
            source_flags
        };
        return format!("{before}{set}{flags}`{after}");
    }
    match &finding.plugin {
        Some(name) => finding.next_step.replace("NAME", &quoted(name)),
        None => finding.next_step.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use rollcall_schemas::model::Cluster;

    use super::*;
    use crate::doctor::Doctor;

    /// The next step for the one finding on a node that has failed to read a source.
    fn step_after_failure(source: &str, reason: &str) -> String {
        let xml = format!(
            "<cluster><node name='n1' state='up'><capability>
               <unavailable source='{source}' code='failed' reason='{reason}'/>
             </capability></node></cluster>"
        );
        let cluster = Cluster::from_xml(xml.as_bytes()).unwrap();
        let findings = Doctor::default().examine(&cluster);
        next_step_for(&findings[0], &cluster.nodes, "")
    }

    #[test]
    fn a_next_step_names_a_plug_in_and_no_other_source() {
        assert!(step_after_failure("power", "it exits").contains("--try-plugin power`"));
        assert!(step_after_failure("gpu", "amd-smi: it exits").contains("--try-plugin amd-smi`"));
        for own_source in ["benchmarks", "gpu1"] {
            assert_eq!(
                step_after_failure(own_source, "it fails"),
                "see the daemon's log"
            );
        }
    }
}
