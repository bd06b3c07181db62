//! The variables by which Ansible logs in to a host, and which of their values holds.

use std::rc::Rc;

use crate::hosts::error::HostError;
use crate::hosts::host::Host;

/// Where a value is set. The greater holds: a host's over a child group's over its parent's. Of two
/// groups at the same depth, the name that sorts later holds.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    Group { depth: usize, name: Rc<str> },
    Host,
}

/// The texts are shared, since a group's value is copied to each of its hosts.
#[derive(Debug, Clone)]
struct Value {
    text: Rc<str>,
    is_template: bool,
    origin: Origin,
}

/// The variables that say how a host is reached.
#[derive(Debug, Clone, Default)]
pub(super) struct Login {
    address: Option<Value>,
    user: Option<Value>,
    port: Option<Value>,
    connection: Option<Value>,
}

/// Whether `name` is one of the variables that [`Login::set`] knows.
pub(super) fn is_variable(name: &str) -> bool {
    Login::default().variable(name).is_some()
}

impl Login {
    /// Sets a variable of a host, or of a group until [`Login::set_origin`] is called. Variables of
    /// other kinds are ignored.
    pub(super) fn set(&mut self, name: &str, text: &str) {
        if let Some(variable) = self.variable(name) {
            *variable = Some(Value {
                text: text.into(),
                is_template: text.contains("{{") || text.contains("{%"),
                origin: Origin::Host,
            });
        }
    }

    pub(super) fn set_origin(&mut self, origin: &Origin) {
        for value in self.variables_mut().into_iter().flatten() {
            value.origin = origin.clone();
        }
    }

    /// Takes those values of `other` that hold over this one's.
    pub(super) fn merge(&mut self, other: &Self) {
        for (own, (_, other)) in self.variables_mut().into_iter().zip(other.variables()) {
            if let Some(other) = other
                && own.as_ref().is_none_or(|own| own.origin <= other.origin)
            {
                *own = Some(other.clone());
            }
        }
    }

    /// The host of this name. It is asked through ssh if the inventory says how to log in to it.
    pub(super) fn host(&self, name: &str) -> Result<Host, HostError> {
        fn text_of(variable: &Option<Value>) -> Option<&str> {
            let text = variable.as_ref().map(|value| &*value.text);
            text.filter(|text| !text.is_empty())
        }
        for (variable, value) in self.variables() {
            if value.as_ref().is_some_and(|value| value.is_template) {
                let cause = format!(
                    "its {variable} is a template, which only Ansible can fill in; write the \
                     value out"
                );
                return Err(HostError::entry(name, cause));
            }
        }
        let user = text_of(&self.user);
        let port = text_of(&self.port);

        let mut host = match text_of(&self.connection) {
            Some("local") => return format!("local://{name}").parse(),
            Some("ssh" | "smart" | "paramiko") => Host::through_ssh(name, user, port)?,
            None if user.is_some() || port.is_some() => Host::through_ssh(name, user, port)?,
            _ => name.parse()?,
        };
        if let Some(address) = text_of(&self.address) {
            host.set_address(address)?;
        }
        Ok(host)
    }

    fn variable(&mut self, name: &str) -> Option<&mut Option<Value>> {
        match name {
            "ansible_host" | "ansible_ssh_host" => Some(&mut self.address),
            "ansible_user" | "ansible_ssh_user" => Some(&mut self.user),
            "ansible_port" | "ansible_ssh_port" => Some(&mut self.port),
            "ansible_connection" => Some(&mut self.connection),
            _ => None,
        }
    }

    fn variables(&self) -> [(&'static str, &Option<Value>); 4] {
        [
            ("ansible_host", &self.address),
            ("ansible_user", &self.user),
            ("ansible_port", &self.port),
            ("ansible_connection", &self.connection),
        ]
    }

    fn variables_mut(&mut self) -> [&mut Option<Value>; 4] {
        [
            &mut self.address,
            &mut self.user,
            &mut self.port,
            &mut self.connection,
        ]
    }
}
