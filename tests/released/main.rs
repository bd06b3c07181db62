//! Holds the release.
