// The table of layers, the ranking, and the comparison.

const numberColumn = (title, of, show) => ({ title, of, show, numeric: true });
const INDEX_COLUMN = numberColumn("#", (layer) => layer.index);
const LAYER_COLUMN = { title: "Layer", of: (layer) => layer.name };

function layersView(engine, parent) {
  const rate = (amount, us, unit) => (amount > 0 && us > 0 ? amount / us / unit : null);
  const times = [
    numberColumn("\u00b5s", (layer) => layer.us, tenths),
    numberColumn("Lost \u00b5s", (layer) => layer.lostUs, tenths),
    numberColumn("TFLOP/s", (layer) => rate(layer.flops, layer.us, 1e6), tenths),
    numberColumn("GB/s", (layer) => rate(layer.bytes, layer.us, 1e3), Math.round),
  ];
  parent.append(table([
    INDEX_COLUMN,
    LAYER_COLUMN,
    ...(engine.runUs == null ? [] : times),
    { title: "Precision", of: (layer) => layer.precision },
    { title: "Kernel", of: (layer) => layer.method },
    { title: "Tile", of: (layer) => layer.variant.match(/\d+(x\d+)+/)?.[0] },
    numberColumn("Registers", (layer) => layer.registers),
    numberColumn("Shared", (layer) => layer.sharedBytes, showBytes),
    numberColumn("Occupancy", (layer) => layer.occupancy, showShare),
    numberColumn("Work", (layer) => layer.flops || null, showFlops),
    numberColumn("Traffic", (layer) => layer.bytes, showBytes),
    { title: "Nodes", of: (layer) => layer.nodes.join(", ") },
    { title: "Remarks", of: (layer) => layer.remarks.join("; ") || null, style: () => "remark" },
  ], engine.layers, (layer) => layer.index));
  return (layer) => parent.querySelector(`[data-layer="${layer.index}"]`).scrollIntoView({ block: "center", inline: "start" });
}

function ranking(engine, count) {
  const timed = engine.runUs != null, key = (layer) => (timed ? layer.lostUs : layer.rooflineUs);
  const columns = timed
    ? [numberColumn("\u00b5s", (layer) => layer.us, tenths), numberColumn("Lost", key, tenths)]
    : [numberColumn("\u00b5s", key, tenths)];
  return [
    html("h2", {}, timed ? "Most time lost against the roofline" : "Longest at the roofline"),
    note(timed ? "Each layer's time alone, less the least that its arithmetic or its traffic could take."
               : "No GPU timed this engine. These are the least times that the layers could take."),
    table([INDEX_COLUMN, LAYER_COLUMN, ...columns], [...engine.layers].sort((a, b) => key(b) - key(a)).slice(0, count), (layer) => layer.index),
  ];
}

function compareView(engine, parent) {
  const { engines: [first, second], comparison } = page.data;
  const sides = [first.layers, second?.layers ?? comparison.layers];
  const timeOf = (layers) => (layers.some((layer) => layer.us == null) ? null : sum(layers, (layer) => layer.us));
  const timed = sides.map((layers) => timeOf(layers) != null);
  const rows = comparison.groups.map((group) => {
    const layers = [group.first, group.second].map((indices, side) => indices.map((index) => sides[side][index]));
    return { layers, us: layers.map((some, side) => (timed[side] ? timeOf(some) : null)) };
  });
  const describe = (layer) => (layer.variant ? `${layer.name}\n    ${layer.precision}, ${layer.variant}` : layer.name);
  const sideColumns = (letter, side) => [
    { title: letter, of: (row) => row.layers[side].map(describe).join("\n") || null },
    ...(timed[side] ? [numberColumn(`${letter} \u00b5s`, (row) => row.us[side], tenths)] : []),
  ];
  const change = {
    ...numberColumn("B \u2212 A", (row) => row.us[1] - row.us[0], (us) => (us > 0 ? "+" : "") + tenths(us)),
    style: (us) => (us > 0 ? "worse" : us < 0 ? "better" : ""),
  };
  const total = (letter, name, side, runUs) => html("p", {}, html("b", {}, `${letter}: ${name}`), [
    "", `${sides[side].length} layers`, timed[side] && `${showTime(timeOf(sides[side]))} one at a time`,
    runUs != null && `${showTime(runUs)} a run`].filter((part) => part !== false).join(" \u00b7 "));
  parent.append(
    total("A", first.name, 0, first.runUs), total("B", comparison.name, 1, second?.runUs),
    note("A row holds the layers of both sides that share ONNX nodes."),
    table([...sideColumns("A", 0), ...sideColumns("B", 1), ...(timed[0] && timed[1] ? [change] : [])], rows,
      (row) => row.layers[engine === first ? 0 : 1][0]?.index));
}
