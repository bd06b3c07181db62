// The table of people: who has what, since when and until when.

import { nodeLink } from "./address.js";
import { line, make, quietLine } from "./dom.js";
import { counted, formatBytes, formatDuration, formatMoment, joinPresent } from "./format.js";

/** @import { TableKind } from "./rows.js" */
/** @import { Occupant, PeopleRow, PickedCard } from "./types.js" */

/** What each kind is called, and when it ends if it has no fixed end. */
const KINDS = {
  claim: { title: "claim", end: "" },
  job: { title: "job", end: "the job ends" },
  slurm: { title: "Slurm job", end: "the job ends" },
  drain: { title: "drain", end: "someone resumes it" },
  process: { title: "process", end: "" },
};

/** @param {Occupant} occupant */
export function who(occupant) {
  if (occupant.who === null) return make("span", "quiet", "someone");
  return make("strong", "", occupant.who);
}

/**
 * Such as "until 17:30 (2 h 5 min left)".
 * @param {Occupant} occupant
 */
export function until({ kind, left_s: leftS }) {
  if (leftS === null) return KINDS[kind].end && `until ${KINDS[kind].end}`;
  return `until ${formatMoment(leftS)} (${timeLeft(kind, leftS)})`;
}

/**
 * A job may end well before its time is up.
 * @param {Occupant["kind"]} kind
 * @param {number} leftS
 */
function timeLeft(kind, leftS) {
  return `${formatDuration(leftS)} left${kind === "claim" ? "" : " of its time limit"}`;
}

/**
 * Such as "since 14:05".
 * @param {Occupant} occupant
 */
export function since({ age_s: ageS }) {
  return ageS === null ? "" : `since ${formatMoment(-ageS)}`;
}

/**
 * Such as "card 1, NVIDIA T400".
 * @param {PickedCard} card
 */
export function nameCard({ index, model }) {
  return joinPresent([index === null ? "a card" : `card ${index}`, model]);
}

/** @param {Occupant} occupant */
function holdings({ kind, cores, bytes, cards }) {
  if (kind === "drain") return ["the whole node"];
  const lines = [];
  for (const card of cards) {
    const part = card.bytes === null ? "" : `${formatBytes(card.bytes)} of `;
    lines.push(line(part + nameCard(card)));
  }
  const amounts = joinPresent([cores && counted(cores, "core"), bytes && formatBytes(bytes)]);
  return amounts ? [...lines, line(amounts)] : lines;
}

/** @type {TableKind<PeopleRow>} */
export const PEOPLE = {
  keyOf: (row) => `${row.node} ${row.kind} ${row.id}`,
  columns: [
    { name: "who", title: "Who", cell: (row) => [who(row)] },
    {
      name: "what",
      title: "What",
      cell: (row) => [
        line(row.what ?? ""),
        quietLine(joinPresent([KINDS[row.kind].title, row.id], " ")),
      ],
    },
    { name: "node", title: "Node", cell: (row) => [nodeLink(row.node)] },
    { name: "holds", title: "Has", cell: holdings, startsWithLargest: true },
    {
      name: "since",
      title: "Since",
      cell: ({ age_s: ageS }) =>
        ageS === null ? [] : [line(formatMoment(-ageS)), quietLine(`${formatDuration(ageS)} ago`)],
    },
    {
      name: "until",
      title: "Until",
      cell: ({ kind, left_s: leftS }) => {
        if (leftS === null) return KINDS[kind].end ? [KINDS[kind].end] : [];
        return [line(formatMoment(leftS)), quietLine(timeLeft(kind, leftS))];
      },
    },
  ],
};
