// Lays a small graph out in layers, callers above callees.

/**
 * @typedef {object} Spot A node, or a point where a long link crosses a layer.
 * @property {number} width
 * @property {number} layer
 * @property {number} x Its centre.
 * @property {Spot[]} above
 * @property {Spot[]} below
 */

const SPOT_GAP = 14;
/** More would make the picture too wide to read. */
const NODES_IN_LAYER = 3;
/** Keeps the picture narrow: the middle counts as so much of a neighbour. */
const PULL_TO_MIDDLE = 0.25;

/** @param {number} width @param {number} layer @returns {Spot} */
function newSpot(width, layer) {
  return { width, layer, x: 0, above: [], below: [] };
}

/**
 * Returns the spots of the nodes, and for each link those that it passes, from caller to callee.
 * @param {number[]} widths
 * @param {[number, number][]} links Heaviest first; none from a node to itself.
 */
export function layOut(widths, links) {
  const layerOf = assignLayers(widths.length, links);
  const nodes = widths.map((width, node) => newSpot(width, layerOf[node]));
  const spots = [...nodes];
  const routes = links.map(([from, to]) => {
    const [top, bottom] = [nodes[from], nodes[to]].sort((a, b) => a.layer - b.layer);
    const route = [top];
    while (route.length < bottom.layer - top.layer)
      route.push(newSpot(2, top.layer + route.length));
    spots.push(...route.slice(1));
    route.push(bottom);
    route.slice(1).forEach((spot, step) => {
      spot.above.push(route[step]);
      route[step].below.push(spot);
    });
    return top === nodes[from] ? route : route.reverse();
  });
  const layers = Array.from({ length: Math.max(0, ...layerOf) + 1 }, (_, layer) => {
    return spots.filter((spot) => spot.layer === layer);
  });
  for (let sweep = 0; sweep < 25; sweep++) {
    const side = sweep % 2 ? "below" : "above";
    for (const layer of sweep % 2 ? layers.toReversed() : layers) {
      arrange(layer, (spot) => (sweep < 12 ? spot[side] : [...spot.above, ...spot.below]));
    }
  }
  const left = Math.min(...spots.map((spot) => spot.x - spot.width / 2));
  for (const spot of spots) spot.x += SPOT_GAP - left;
  const width = Math.max(0, ...spots.map((spot) => spot.x + spot.width / 2)) + SPOT_GAP;
  return { nodes, routes, width, layers: layers.length };
}

/**
 * Earlier nodes get the higher layers. In a cycle, the lightest link is the one that points up.
 * @param {number} count @param {[number, number][]} links
 */
function assignLayers(count, links) {
  const below = Array.from({ length: count }, () => /** @type {number[]} */ ([]));
  /** @param {number} from */
  const reachable = (from) => {
    const seen = new Set([from]);
    for (const node of seen) for (const next of below[node]) seen.add(next);
    return seen;
  };
  for (const [from, to] of links) if (!reachable(to).has(from)) below[from].push(to);
  const layers = below.map(() => 0);
  const waiting = new Set(below.keys());
  /** @type {number[]} */
  const filled = [];
  while (waiting.size > 0) {
    const called = new Set([...waiting].flatMap((node) => below[node]));
    const [node] = [...waiting].filter((node) => !called.has(node));
    while (filled[layers[node]] === NODES_IN_LAYER) layers[node]++;
    filled[layers[node]] = (filled[layers[node]] ?? 0) + 1;
    for (const callee of below[node]) layers[callee] = Math.max(layers[callee], layers[node] + 1);
    waiting.delete(node);
  }
  return layers;
}

/**
 * Moves each spot as near to the middle of its neighbours as the others allow.
 * @param {Spot[]} layer @param {(spot: Spot) => Spot[]} neighbours
 */
function arrange(layer, neighbours) {
  for (const spot of layer) {
    const others = neighbours(spot);
    spot.x = others.reduce((sum, { x }) => sum + x, 0) / (others.length + PULL_TO_MIDDLE);
  }
  layer.sort((a, b) => a.x - b.x);
  // Spots that would overlap form a block, which centres on what its members want.
  /** @type {{spots: Spot[], width: number, left: number}[]} */
  const blocks = [];
  for (const spot of layer) {
    const width = spot.width + SPOT_GAP;
    let block = { spots: [spot], width, left: spot.x - width / 2 };
    for (
      let last = blocks.at(-1);
      last && last.left + last.width > block.left;
      last = blocks.at(-1)
    ) {
      const spots = [...last.spots, ...block.spots];
      const wanted = last.left * last.spots.length + (block.left - last.width) * block.spots.length;
      block = { spots, width: last.width + block.width, left: wanted / spots.length };
      blocks.pop();
    }
    blocks.push(block);
  }
  for (let { spots, left } of blocks) {
    for (const spot of spots) {
      spot.x = left + (spot.width + SPOT_GAP) / 2;
      left += spot.width + SPOT_GAP;
    }
  }
}
