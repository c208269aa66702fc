// The roofline and the memory plan.

const PLOT = { width: 1000, height: 560, left: 96, right: 975, top: 16, bottom: 510 };

// An axis is {title, place(value) from 0 to 1, ticks, show(tick)}. `draw` gets the two as functions that give pixels.
function plot(across, up, draw) {
  const x = (value) => PLOT.left + across.place(value) * (PLOT.right - PLOT.left);
  const y = (value) => PLOT.bottom - up.place(value) * (PLOT.bottom - PLOT.top);
  const label = (attributes, text) => svg("text", { "text-anchor": "middle", ...attributes }, text);
  return svg("svg", { class: "plot", viewBox: `0 0 ${PLOT.width} ${PLOT.height}` },
    across.ticks.map((tick) => [
      svg("path", { class: "rule", d: `M${x(tick)} ${PLOT.top}V${PLOT.bottom}` }),
      label({ x: x(tick), y: PLOT.bottom + 18 }, across.show(tick))]),
    up.ticks.map((tick) => [
      svg("path", { class: "rule", d: `M${PLOT.left} ${y(tick)}H${PLOT.right}` }),
      label({ x: PLOT.left - 8, y: y(tick) + 4, "text-anchor": "end" }, up.show(tick))]),
    label({ x: (PLOT.left + PLOT.right) / 2, y: PLOT.height - 10 }, across.title),
    label({ transform: `translate(22 ${(PLOT.top + PLOT.bottom) / 2}) rotate(-90)` }, up.title),
    draw(x, y));
}

function logAxis(title, values) {
  const low = Math.floor(least(values, Math.log10)), high = Math.floor(largest(values, Math.log10)) + 1;
  const ticks = Array.from({ length: high - low + 1 }, (_, i) => 10 ** (low + i));
  return { title, ticks, place: (value) => (Math.log10(value) - low) / (high - low), show: (tick) => String(Number(tick.toPrecision(1))) };
}

function linearAxis(title, end, show) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, end / 8)));
  const step = [1, 2, 5, 10].map((times) => times * power).find((size) => end / size <= 8);
  return { title, ticks: Array.from({ length: Math.floor(end / step) + 1 }, (_, i) => i * step), place: (value) => value / end, show };
}

function rooflineView(engine, parent) {
  const timeOf = (layer) => layer.us ?? layer.rooflineUs;
  const layers = engine.layers.filter((layer) => layer.flops > 0 && layer.bytes > 0 && timeOf(layer) > 0);
  const intensity = (layer) => layer.flops / layer.bytes, rate = (layer) => layer.flops / timeOf(layer) / 1e6;
  const slope = engine.bytesPerUs / 1e6, longest = largest(layers, timeOf);
  const roofs = Object.entries(engine.flopsPerUs).filter(([name]) => layers.some((layer) => layer.precision === name));
  if (layers.length) {
    const across = logAxis("Operations per byte", [...layers.map(intensity), ...roofs.map(([, peak]) => peak / engine.bytesPerUs)]);
    const first = across.ticks[0], last = across.ticks.at(-1);
    const up = logAxis("Trillions of operations a second", [first * slope, ...layers.map(rate), ...roofs.map(([, peak]) => 1.2 * peak / 1e6)]);
    parent.append(plot(across, up, (x, y) => [
      ...roofs.flatMap(([name, peak]) => [
        svg("path", { class: "roof", d: `M${x(first)} ${y(first * slope)}L${x(peak / engine.bytesPerUs)} ${y(peak / 1e6)}H${x(last)}` }),
        svg("text", { x: x(last) - 4, y: y(peak / 1e6) - 5, "text-anchor": "end" }, `${name}: ${Math.round(peak / 1e6)}`)]),
      ...[...layers].sort((a, b) => timeOf(b) - timeOf(a)).map((layer) =>
        svg("circle", { "data-layer": layer.index, cx: x(intensity(layer)), cy: y(rate(layer)), fill: colourOf(layer),
                        r: 3 + 8 * Math.sqrt(timeOf(layer) / longest) }, svg("title", {}, layer.name))),
    ]));
  }
  parent.append(note([
    `The roofs are those of ${engine.gpu ? `the ${engine.gpu}` : `a typical ${engine.arch} GPU`}, whose memory moves ${showBytes(engine.bytesPerUs * 1e6)} a second.`,
    engine.runUs == null ? "Without times, each layer is drawn on its roof." : "A layer whose tensors stay in the cache can pass the slope.",
    `The ${engine.layers.length - layers.length} layers that multiply no matrices are ranked, but not drawn.`].join(" ")));
  filled(parent, {}, ranking(engine, 50));
}

// For each buffer of the arena that is used, its first and last layers.
function lifetimes(engine) {
  const lives = new Map();
  for (const layer of engine.layers) {
    for (const { buffer, type } of layer.tensors) {
      if (engine.buffers[buffer].space !== "arena") continue;
      if (!lives.has(buffer)) lives.set(buffer, { ...engine.buffers[buffer], type, first: layer });
      lives.get(buffer).last = layer;
    }
  }
  return [...lives.values()];
}

function memoryView(engine, parent) {
  const lives = lifetimes(engine);
  if (!lives.length || !engine.arenaBytes) return parent.append(note("This network needs no scratch memory."));
  const changes = new Array(engine.layers.length + 1).fill(0);
  for (const life of lives) changes[life.first.index] += life.bytes, changes[life.last.index + 1] -= life.bytes;
  let live = 0;
  const peak = largest(changes, (change) => (live += change));
  parent.append(
    plot(linearAxis("Layer", engine.layers.length, String), linearAxis("Place in the arena", engine.arenaBytes, showBytes), (x, y) =>
      lives.map(({ first, last, offset, bytes, type }) => svg("rect", {
        "data-layer": first.index, fill: colourOf(first), x: x(first.index), width: x(last.index + 1) - x(first.index),
        y: y(offset + bytes), height: Math.max(1, y(offset) - y(offset + bytes)),
      }, svg("title", {}, `${type}\n${showBytes(bytes)}, from layer ${first.index} to ${last.index}\n${first.name}`)))),
    note(`${lives.length} buffers of ${showBytes(sum(lives, (life) => life.bytes))} in all share an arena of ${showBytes(engine.arenaBytes)}. ` +
         `At most ${showBytes(peak)} are in use at one layer; the rest lets independent layers run side by side, or lies between buffers. ` +
         "Sizes are for the largest shapes."));
}
