//! The web page: its files, and the data that its scripts ask for.
//!
//! The service searches and sorts, so that a browser gets only the rows that it shows. The page and
//! its data come from one program, so the form of the data is no promise to others.

// Each of these answers one request of the page.
mod detail;
mod files;
mod overview;
mod tables;
mod trial;

// The rows of the three tables.
mod card_rows;
mod node_rows;
mod people_rows;

// What all of them share.
mod paging;
mod parameters;
mod survey;

pub(super) use self::files::index;
use super::call::Call;
use crate::reply::Answer;

/// The file or the data with the name in the path. `None` if there is no such.
pub(super) async fn get(call: Call) -> Option<Answer> {
    Some(match call.parameter.as_str() {
        "overview.json" => overview::show(call).await,
        "nodes.json" => tables::nodes(call).await,
        "cards.json" => tables::cards(call).await,
        "people.json" => tables::people(call).await,
        "node.json" => detail::show(call).await,
        "trial.json" => trial::place(call).await,
        name => Ok(files::file(name)?),
    })
}
