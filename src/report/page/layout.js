// Places an acyclic graph in rows. An edge that passes a row takes a waypoint there, shared by all edges of its source.

const NODE_WIDTH = 232, NODE_HEIGHT = 38, ROW_PITCH = 60, NODE_GAP = 18;
// Past this many, edges run straight behind the nodes.
const MOST_WAYPOINTS = 60000;

// Each node has `sources`, which come before it. Gives each an x and a y, and returns the stretches of the edges.
function layOut(nodes) {
  for (const node of nodes) {
    node.row = Math.max(0, largest(node.sources, (source) => source.row + 1));
    node.readers = [];
    for (const source of node.sources) source.readers.push(node);
  }
  // What reads nothing stands just above its first reader.
  for (const node of nodes)
    if (!node.sources.length && node.readers.length) node.row = least(node.readers, (reader) => reader.row) - 1;

  const rows = Array.from({ length: largest(nodes, (node) => node.row) + 1 }, () => []);
  const enter = (point, width) => (rows[point.row].push(Object.assign(point, { width, above: [], below: [] })), point);
  for (const node of nodes) enter(node, NODE_WIDTH);
  const links = [];
  const link = (from, to) => (from.below.push(to), to.above.push(from), links.push([from, to]), to);
  let waypoints = 0;
  for (const node of nodes) {
    let last = node;
    for (const reader of node.readers.sort((a, b) => a.row - b.row)) {
      while (last.row + 1 < reader.row && waypoints++ < MOST_WAYPOINTS) last = link(last, enter({ row: last.row + 1 }, 0));
      link(last, reader);
    }
  }

  for (const row of rows) spread(row, () => 0);
  for (const side of ["above", "below", "above", "below", "above"]) {
    for (const row of side === "above" ? rows : [...rows].reverse()) {
      for (const point of row) point.wish = wishOf(point, point[side]);
      spread(row.sort((a, b) => a.wish - b.wish), (point) => point.wish);
    }
  }
  for (const row of rows) for (const point of row) point.y = point.row * ROW_PITCH;
  return links;
}

// A node lines up with the nodes beside it rather than with edges that pass, which keeps a chain straight.
function wishOf(point, neighbours) {
  const alike = neighbours.filter((other) => other.width === point.width);
  const chosen = alike.length ? alike : neighbours;
  return chosen.length ? sum(chosen, (other) => other.x) / chosen.length : point.x;
}

// The places nearest to the wished ones that keep the row's order and its gaps: points that would collide move as one.
function spread(row, wished) {
  const blocks = [];
  let offset = 0;
  row.forEach((point, index) => {
    if (index > 0) offset += (row[index - 1].width + point.width) / 2 + NODE_GAP;
    point.x = offset;
    const weight = point.width ? 1000 : 1;
    let block = { first: index, end: index + 1, weight, total: weight * (wished(point) - offset) };
    while (blocks.length && blocks.at(-1).total / blocks.at(-1).weight > block.total / block.weight) {
      const left = blocks.pop();
      block = { first: left.first, end: block.end, weight: left.weight + block.weight, total: left.total + block.total };
    }
    blocks.push(block);
  });
  for (const block of blocks) for (const point of row.slice(block.first, block.end)) point.x += block.total / block.weight;
}
