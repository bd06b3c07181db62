//! The options that hold for a host, as `ssh -G` prints them.

use std::ffi::OsString;

use glob::Pattern;

use crate::mux::SessionSettings;

/// The options that are read here. The other lines of `ssh -G` are not kept.
pub(super) const KEYWORDS: [&str; 7] = [
    "controlpath",
    "controlpersist",
    "forwardagent",
    "proxycommand",
    "proxyjump",
    "sendenv",
    "setenv",
];

/// Lines of the form `keyword value`. The default has none, and stands for an ssh that has failed.
#[derive(Debug, Default)]
pub(crate) struct EffectiveConfig(String);

impl EffectiveConfig {
    pub(crate) fn parse(output: &str) -> Self {
        let mut kept = String::new();
        for line in output.lines() {
            let keyword = line.split(' ').next().unwrap_or_default();
            if KEYWORDS.contains(&keyword) {
                kept.push_str(line);
                kept.push('\n');
            }
        }
        Self(kept)
    }

    /// The text from which [`EffectiveConfig::parse`] makes the same config again.
    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn shares_connections(&self) -> bool {
        self.value("controlpath").is_some()
    }

    /// Whether a shared connection outlives the ssh that has made it.
    pub(crate) fn keeps_connections(&self) -> bool {
        self.value("controlpersist") != Some("no")
    }

    /// A name for each sshd that a login passes through on its way.
    pub(crate) fn jump_hosts(&self) -> Vec<String> {
        if let Some(hops) = self.value("proxyjump") {
            // Whoever logs in, it is the same sshd.
            let hosts = hops.split(',').filter_map(|hop| hop.rsplit('@').next());
            return hosts.map(str::to_lowercase).collect();
        }
        // The older way is `ProxyCommand ssh -W %h:%p HOST`, which reads the same for all targets.
        let command = self.value("proxycommand").unwrap_or_default();
        let mut words = command.split_whitespace();
        if words.any(|word| word.rsplit('/').next() == Some("ssh")) {
            return vec![command.to_owned()];
        }
        Vec::new()
    }

    /// What an ssh with this config and `environment` would ask of a shared connection. It is
    /// `None` unless that is certain.
    pub(crate) fn session_settings(
        &self,
        environment: impl Iterator<Item = (OsString, OsString)>,
    ) -> Option<SessionSettings> {
        // Some versions of ssh print a token such as `%C` as it is, and some what it stands for.
        let mut lines = self.0.lines().filter(|line| !line.starts_with("proxy"));
        if lines.any(|line| line.contains(['%', char::REPLACEMENT_CHARACTER])) {
            return None;
        }
        let mut variables = self.sent_variables(environment)?;
        variables.extend(self.values("setenv").map(OsString::from));
        Some(SessionSettings {
            control_path: self.value("controlpath")?.into(),
            forwards_agent: self.value("forwardagent")? != "no",
            variables,
        })
    }

    /// The variables of `environment` that `SendEnv` names, each as `NAME=value`.
    fn sent_variables(
        &self,
        environment: impl Iterator<Item = (OsString, OsString)>,
    ) -> Option<Vec<OsString>> {
        let mut patterns = Vec::new();
        for pattern in self.values("sendenv") {
            // To ssh a bracket is an ordinary character, and to `Pattern` it is not.
            if pattern.contains('[') {
                return None;
            }
            patterns.push(Pattern::new(pattern).ok()?);
        }

        let mut variables = Vec::new();
        for (name, value) in environment {
            let text = name.to_string_lossy();
            if patterns.iter().any(|pattern| pattern.matches(&text)) {
                variables.push([name, value].join("=".as_ref()));
            }
        }
        Some(variables)
    }

    fn value(&self, keyword: &str) -> Option<&str> {
        self.values(keyword).next()
    }

    fn values(&self, keyword: &str) -> impl Iterator<Item = &str> {
        let lines = self.0.lines();
        lines.filter_map(move |line| line.strip_prefix(keyword)?.strip_prefix(' '))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn session_settings(output: &str) -> Option<SessionSettings> {
        let environment = [("LANG", "C"), ("LANGUAGE", "de"), ("LC_TIME", "a b")];
        let environment = environment.map(|(name, value)| (name.into(), value.into()));
        EffectiveConfig::parse(output).session_settings(environment.into_iter())
    }

    #[test]
    fn a_session_gets_the_variables_and_the_agent_that_the_config_names() {
        let output = "user ana\ncontrolpath /run/c\nproxycommand nc %h %p\nsendenv LANG\n\
                      sendenv LC_*\nsetenv A=b c\nforwardagent /run/agent\n";
        let expected = SessionSettings {
            control_path: "/run/c".into(),
            forwards_agent: true,
            variables: vec!["LANG=C".into(), "LC_TIME=a b".into(), "A=b c".into()],
        };
        assert_eq!(session_settings(output), Some(expected));
    }

    #[test]
    fn what_is_uncertain_is_left_to_ssh() {
        for output in [
            "",
            "controlpath /run/c\n",
            "controlpath /run/%C\nforwardagent no\n",
            "controlpath /run/c\nforwardagent no\nsetenv HOST=%h\n",
            "controlpath /run/c\nforwardagent no\nsetenv NAME=\u{fffd}\n",
            "controlpath /run/c\nforwardagent no\nsendenv L[A]NG\n",
        ] {
            assert_eq!(session_settings(output), None, "{output}");
        }
    }

    #[test]
    fn jump_hosts_are_found_in_either_option() {
        let jump_hosts = |output| EffectiveConfig::parse(output).jump_hosts();
        assert_eq!(
            jump_hosts("proxyjump ana@Gate,inner:2222"),
            ["gate", "inner:2222"]
        );
        assert_eq!(
            jump_hosts("proxycommand exec /usr/bin/ssh -W %h:%p gate").len(),
            1
        );
        assert!(jump_hosts("proxycommand nc %h %p").is_empty());
        assert!(jump_hosts("user ana").is_empty());
    }
}
