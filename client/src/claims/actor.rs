//! Who changes a store, and what they may end.

use super::error::StoreError;

/// The user on whose behalf a store is read or changed.
///
/// The default is an anonymous user, who owns nothing.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Actor {
    /// The user's name, which new claims and drains record.
    pub name: String,
    /// Whether the user may end the claims and drains of others.
    pub is_admin: bool,
}

impl Actor {
    /// Checks that the actor may end a claim or drain. To find its `owner` can take a look-up, so
    /// that is only done where it matters.
    pub(crate) fn may_end(&self, owner: impl FnOnce() -> String) -> Result<(), StoreError> {
        if self.is_admin {
            return Ok(());
        }
        let owner = owner();
        if owner == self.name {
            Ok(())
        } else {
            Err(StoreError::NotOwner(owner))
        }
    }
}
