// The nodes, the programs and the locks that are held.

import { addressOf } from "./address.js";
import { get } from "./api.js";
import { make } from "./dom.js";
import { badge, card, heading, jobLink, link, moment, noticeList, pager, quiet, table } from "./parts.js";

const PAGE_ROWS = 50;

/**
 * @param {import("./api.js").Member[]} nodes
 * @returns {HTMLElement}
 */
function nodeTable(nodes) {
  const rows = nodes.map((node) => [
    badge(node.state),
    link(addressOf("runs", "", { node: node.name }), node.name),
    node.role,
    node.address,
    `${node.running} of ${node.max_running}`,
    node.load === null ? null : node.load.toFixed(2),
    node.clock_offset_ms === null ? null : `${node.clock_offset_ms} ms`,
  ]);
  const columns = ["State", "Node", "Role", "Address", "Runs going", "Load per core", "Clock off by"];
  return table("", columns, rows, "A team's API token is not shown the nodes.");
}

/**
 * @param {import("./api.js").Status["programs"]} programs
 * @returns {HTMLElement}
 */
function programTable(programs) {
  const rows = programs.map(({ name, up, running, max_running }) => [badge(up ? "active" : "unreachable"), name, `${running} of ${max_running}`]);
  return table("", ["State", "Process", "Runs going"], rows, "");
}

/**
 * @param {import("./api.js").Lock[]} locks
 * @returns {HTMLElement}
 */
function lockTable(locks) {
  const rows = locks.map((lock) => [
    badge(lock.state),
    lock.kind === "job" ? jobLink({ job: lock.name }) : lock.name,
    lock.holder,
    moment(lock.held_since),
    String(lock.token || ""),
    String(lock.waiting),
  ]);
  return table("", ["State", "Lock", "Held by", "Since", "Fencing token", "Callers waiting"], rows, "No lock is held.");
}

/**
 * @param {import("./parts.js").Visit} visit
 * @returns {Promise<import("./parts.js").Page>}
 */
export async function clusterPage(visit) {
  const { query, known } = visit;
  const [locks, { data: status }] = await Promise.all([get("locks", { held: true, limit: PAGE_ROWS, after: query.after }), visit.status(), known]);
  const cards = [
    status.problems.length ? card("What is wrong", null, noticeList(status.problems)) : null,
    card("Nodes", null, nodeTable(status.nodes)),
    status.programs.length ? card("Programs", null, programTable(status.programs)) : null,
    card("Locks that are held", null, lockTable(locks.data), pager(query, locks.next)),
    status.notes.length ? card("Worth knowing", null, noticeList(status.notes)) : null,
  ];
  const summary = quiet(`${status.running} running, ${status.waiting} waiting to start`);
  return { title: "Cluster", content: [heading("Cluster", summary), make("div", "stack", ...cards)] };
}
