import { createSvgElement } from "./dom.ts";
import { escapeInvisible } from "./format.ts";
import { formatRole, getMemberState } from "./member-state.ts";
import type { MemberView } from "./wire.ts";

const SVG_WIDTH = 360;
const NODE_RADIUS = 21;
const NON_VOTERS_PER_ROW = 4;
const ROW_HEIGHT = 78;

interface Point {
  readonly x: number;
  readonly y: number;
}

/**
 * Draws the voters on a ring, ordered by group, and the non-voters in rows below. Positions do not depend on the
 * leader.
 */
export function drawTopology(members: readonly MemberView[]): SVGElement {
  const voters = members
    .filter(({ role }) => role === "voter")
    .sort((a, b) => a.group.localeCompare(b.group));
  const nonVoters = members.filter(({ role }) => role !== "voter");
  const ring = computeRingLayout(voters);
  const ringBottom = Math.max(0, ...voters.map((_, index) => ring.getPoint(index).y)) + ring.margin;
  const positions = new Map<MemberView, Point>([
    ...voters.map((voter, index) => [voter, ring.getPoint(index)] as const),
    ...nonVoters.map(
      (nonVoter, index) => [nonVoter, getRowPoint(index, nonVoters.length, ringBottom)] as const,
    ),
  ]);
  const height = ringBottom + Math.ceil(nonVoters.length / NON_VOTERS_PER_ROW) * ROW_HEIGHT;
  const leaderPoint = [...positions].find(([member]) => member.leader)?.[1];
  const summary = members
    .map((member) => `node ${member.id}, ${formatRole(member)}, ${getMemberState(member).text}`)
    .join("; ");
  return createSvgElement(
    "svg",
    { class: "topology", viewBox: `0 0 ${SVG_WIDTH} ${height}`, role: "img", "aria-label": summary },
    ...[...new Set(voters.map(({ group }) => group))].map(
      (group) => group !== "" && drawGroupArc(group, voters, ring),
    ),
    ...[...positions].map(
      ([member, point]) => leaderPoint && !member.leader && drawLink(leaderPoint, point, member),
    ),
    ...[...positions].map(([member, point]) => drawMember(member, point, point.y < ring.centreY - 1)),
  );
}

function computeRingLayout(voters: readonly MemberView[]) {
  const radius = voters.length < 2 ? 0 : Math.min(122, 62 + voters.length * 9);
  const margin = voters.some(({ group }) => group !== "") ? 66 : 44;
  // Rotate a ring of two voters so that they are side by side.
  const rotation = voters.length === 2 ? 0.75 : 0;
  const centreY = margin + (voters.length === 2 ? 0 : radius);
  const getPoint = (index: number, distance = radius): Point => {
    const angle = (index / voters.length + rotation) * 2 * Math.PI;
    return { x: SVG_WIDTH / 2 + distance * Math.sin(angle), y: centreY - distance * Math.cos(angle) };
  };
  return { radius, margin, centreY, getPoint };
}

function getRowPoint(index: number, nonVoterCount: number, topY: number): Point {
  const row = Math.floor(index / NON_VOTERS_PER_ROW);
  const rowLength = Math.min(NON_VOTERS_PER_ROW, nonVoterCount - row * NON_VOTERS_PER_ROW);
  const offsetFromCentre = (index % NON_VOTERS_PER_ROW) - (rowLength - 1) / 2;
  return { x: SVG_WIDTH / 2 + offsetFromCentre * 86, y: topY + row * ROW_HEIGHT + 28 };
}

function drawGroupArc(
  group: string,
  voters: readonly MemberView[],
  ring: ReturnType<typeof computeRingLayout>,
): SVGElement {
  const firstIndex = voters.findIndex((voter) => voter.group === group);
  const lastIndex = voters.findLastIndex((voter) => voter.group === group);
  const points = Array.from({ length: 25 }, (_, step) =>
    ring.getPoint(firstIndex + ((lastIndex - firstIndex) * step) / 24),
  );
  const labelPoint = ring.getPoint((firstIndex + lastIndex) / 2, ring.radius + 52);
  return createSvgElement(
    "g",
    { class: "group" },
    createSvgElement("polyline", { points: points.map(({ x, y }) => `${x},${y}`).join(" ") }),
    createSvgElement(
      "text",
      { x: Math.min(SVG_WIDTH - 24, Math.max(24, labelPoint.x)), y: labelPoint.y + 4 },
      escapeInvisible(group),
    ),
  );
}

function drawLink(from: Point, to: Point, member: MemberView): SVGElement {
  return createSvgElement("line", {
    class: `${member.role} ${getMemberState(member).severity}`,
    x1: from.x,
    y1: from.y,
    x2: to.x,
    y2: to.y,
  });
}

/** Puts the caption on the outer side of the ring, clear of the links. */
function drawMember(member: MemberView, { x, y }: Point, isInUpperHalf: boolean): SVGElement {
  const { severity, text } = getMemberState(member);
  const weight = member.role === "voter" && member.weight !== 1 ? ` ×${member.weight}` : "";
  return createSvgElement(
    "g",
    {
      class: `member ${member.leader ? "leader" : member.role} ${severity}`,
      transform: `translate(${x} ${y})`,
    },
    createSvgElement("circle", { r: NODE_RADIUS }),
    createSvgElement("text", { class: "id", y: 5 }, String(member.id)),
    createSvgElement(
      "text",
      { class: "caption", y: isInUpperHalf ? -NODE_RADIUS - 7 : NODE_RADIUS + 14 },
      (severity === "good" ? formatRole(member) : text) + weight,
    ),
  );
}
