//! Answers with one page of one of the three tables.

use rollcall_client::overview::Room;
use rollcall_schemas::model::{Node, UnavailableCode};
use rollcall_schemas::nodeset::fold;
use rollcall_support::text::excerpt;
use serde::Serialize;

use super::card_rows::CardRow;
use super::node_rows::NodeRow;
use super::paging::{Page, Selection};
use super::parameters::Parameters;
use super::people_rows::PeopleRow;
use super::survey::{MAX_NODES_WITH_PROCESSES, Processes, Survey, SurveyedNode};
use crate::reply::{Answer, Reply};
use crate::routes::call::Call;

const OPEN_PIDS: &str = "To name users, a daemon needs `open = [\"pids\"]` in its config.";

#[derive(Serialize)]
struct PageWithGaps<Shown> {
    #[serde(flatten)]
    page: Page<Shown>,
    /// What may be missing from the rows, and why.
    gaps: Vec<String>,
}

pub(super) async fn nodes(call: Call) -> Answer {
    let selection = Selection::read(&Parameters::of(&call))?;
    Survey::render(&call, Processes::Unwanted, move |survey| {
        let rows = survey.entries().map(NodeRow);
        Ok(Reply::json(&selection.page_of(rows)?))
    })
    .await
}

pub(super) async fn cards(call: Call) -> Answer {
    let selection = Selection::read(&Parameters::of(&call))?;
    Survey::render(&call, Processes::Unwanted, move |survey| {
        let rows = survey.entries().flat_map(CardRow::all_of);
        let mut gaps = Vec::new();
        if survey.shows_users && survey.cluster.nodes.iter().any(has_unnamed_users) {
            gaps.push(format!(
                "“Someone” is a user whom the node does not name. {OPEN_PIDS}"
            ));
        }
        Ok(Reply::json(&PageWithGaps {
            page: selection.page_of(rows)?,
            gaps,
        }))
    })
    .await
}

/// With the parameter `node`, the table has only that node's rows.
pub(super) async fn people(call: Call) -> Answer {
    let parameters = Parameters::of(&call);
    let selection = Selection::read(&parameters)?;
    Survey::render(&call, Processes::Wanted, move |survey| {
        let entries = match parameters.get("node") {
            Some(label) => vec![survey.find(label)?],
            None => survey.entries().collect(),
        };
        let rows = entries.iter().copied().flat_map(PeopleRow::all_of);
        Ok(Reply::json(&PageWithGaps {
            page: selection.page_of(rows)?,
            gaps: gaps_among_people(survey, &entries),
        }))
    })
    .await
}

/// An empty table must not pass for an idle cluster, so this says what it cannot show.
fn gaps_among_people(survey: &Survey, entries: &[SurveyedNode<'_>]) -> Vec<String> {
    let names_of = |test: fn(&Node) -> bool| {
        let found = entries.iter().filter(|entry| test(entry.node));
        let set = fold(found.map(|entry| entry.label));
        (!set.is_empty()).then(|| excerpt(&set, 100))
    };

    let mut gaps = Vec::new();
    if let Some(names) = names_of(|node| node.availability.is_none()) {
        gaps.push(format!("Nothing is known of what runs on {names}."));
    }
    if let Some(error) = &survey.store_error {
        gaps.push(format!("Claims and drains are missing: {error}"));
    }
    if let Some(names) = names_of(has_unread_cards) {
        gaps.push(format!(
            "Nothing is known of the processes on the cards of {names}."
        ));
    }
    if !survey.shows_users {
        gaps.push("Processes that use no card are hidden from this browser.".into());
    } else if survey.cluster.nodes.len() > MAX_NODES_WITH_PROCESSES {
        gaps.push(format!(
            "Past {MAX_NODES_WITH_PROCESSES} nodes, processes that use no card are not listed. \
             `rollcall status --view jobs` lists them."
        ));
    } else {
        if let Some(names) = names_of(withholds_processes) {
            gaps.push(format!(
                "The service is not told who runs what on {names}. {OPEN_PIDS}"
            ));
        }
        if let Some(names) = names_of(lacks_processes) {
            gaps.push(format!("Processes may be missing on {names}."));
        }
    }
    gaps
}

fn has_unnamed_users(node: &Node) -> bool {
    let Some(availability) = &node.availability else {
        return false;
    };
    let mut holders = availability.gpus.iter().flat_map(|gpu| &gpu.holders);
    holders.any(|holder| holder.user.is_none())
        || availability.claims.iter().any(|claim| claim.user.is_none())
}

fn has_unread_cards(node: &Node) -> bool {
    let room = Room::of(node);
    room.unknown_gpus + room.nodes_with_unlisted_gpus > 0
}

fn withholds_processes(node: &Node) -> bool {
    let mut gaps = node.pids.iter().flat_map(|pids| &pids.unavailable);
    gaps.any(|gap| gap.code == Some(UnavailableCode::Withheld))
}

/// Whether a node that answers has failed to list all of its processes.
fn lacks_processes(node: &Node) -> bool {
    let is_whole = node
        .pids
        .as_ref()
        .is_some_and(|pids| pids.unavailable.is_empty() && pids.restricted != Some(true));
    node.availability.is_some() && !is_whole && !withholds_processes(node)
}
