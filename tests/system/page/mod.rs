//! The service's web page, in headless Chromium.

mod lab_member;
mod large;
mod live;
mod real_hosts;
mod site;
mod workstations;
