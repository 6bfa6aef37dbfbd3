// Draws the charts that charts.py describes, with uPlot. Used by the status page and the reports.
"use strict";

const TEXT_COLOUR = "#26313c";
const MUTED_COLOUR = "#5d6874";
const BLUE = "#1f5fa8";
const LEVEL_COLOURS = { warning: "#a35f00", alarm: "#c01c1c" };
const LEVEL_DASHES = { warning: [5, 4], alarm: [] };
const PHASE_STYLES = [{ stroke: TEXT_COLOUR }, { stroke: BLUE, dash: [8, 4] }, { stroke: "#1c7568", dash: [2, 3], width: 2 }];
const FONT = "12px system-ui, sans-serif";

const formatShortNumber = (value) => (value == null ? "" : String(+value.toPrecision(3)));
const createAxisValues = (values, step) => Array.from(values, (_, i) => i * step);
const getExtent = (values) => {
  const validValues = values.filter((value) => value != null);
  return [Math.min(...validValues), Math.max(...validValues)];
};
const padRange = ([low, high], below, above) => {
  const span = high - low || 1;
  return [low - below * span, high + above * span];
};

function createAxis(label, overrides) {
  const grid = { stroke: "#e8ebee", width: 1 };
  return { label, labelFont: FONT, labelSize: 16, font: FONT, stroke: MUTED_COLOUR, grid, ticks: { ...grid, size: 4 }, gap: 2, ...overrides };
}
// Six significant digits keep the tick labels distinct at high zoom.
const formatTickLabels = (_, ticks) => ticks.map((tick) => String(+tick.toPrecision(6)));
const createXAxis = (label, overrides) => createAxis(label, { size: 22, values: formatTickLabels, ...overrides });
const LOG_TICKS = {
  splits(_, __, min, max) {
    const roundTicks = [0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200].filter((hz) => hz >= min && hz <= max);
    if (roundTicks.length > 2) return roundTicks;
    const decade = 10 ** Math.floor(Math.log10((max - min) / 3));
    const step = decade * [5, 2, 1].find((factor) => 3 * factor * decade <= max - min || factor === 1);
    const first = Math.ceil(min / step);
    return Array.from({ length: Math.floor(max / step) - first + 1 }, (_, i) => (first + i) * step);
  },
  filter: (_, ticks) => ticks,
};
const createPhaseLegend = (lines) => {
  const names = Object.keys(lines);
  return names.length > 1 ? [[names.map((name, i) => `${name} ${["solid", "dashed", "dotted"][i]}`).join(", ")]] : [];
};
const createYAxis = (label) => createAxis(label, { size: 48, space: 24, values: formatTickLabels });

// Returns functions that draw annotations on uPlot's canvas, in data coordinates.
function createAnnotator(plot) {
  const { ctx, bbox } = plot;
  const px = devicePixelRatio;
  const toPixels = (x, y) => [plot.valToPos(x, "x", true), plot.valToPos(y, "y", true)];
  return {
    drawLine([x0, y0], [x1, y1], colour, { dash = [], width = 1.5, overhangPx = 0 } = {}) {
      const [from, to] = [toPixels(x0, y0), toPixels(x1, y1)];
      ctx.save();
      ctx.beginPath();
      ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
      ctx.clip();
      ctx.beginPath();
      ctx.moveTo(from[0] - overhangPx * px, from[1]);
      ctx.lineTo(to[0] + overhangPx * px, to[1]);
      ctx.setLineDash(dash.map((length) => length * px));
      Object.assign(ctx, { strokeStyle: colour, lineWidth: width * px }).stroke();
      ctx.restore();
    },
    drawText(text, [x, y], colour, { offsetYPx = 0, bold = false, preferLeft = false } = {}) {
      ctx.save();
      ctx.font = `${bold ? "bold " : ""}${12 * px}px system-ui, sans-serif`;
      Object.assign(ctx, { textAlign: "left", textBaseline: "middle", fillStyle: colour, strokeStyle: "#fff", lineWidth: 3 * px });
      const [left, top] = toPixels(x, y);
      const width = ctx.measureText(text).width + 4 * px;
      const start = left + width > bbox.left + bbox.width || (preferLeft && left - width > bbox.left) ? left - width - 2 * px : left + 4 * px;
      ctx.strokeText(text, start, top + offsetYPx * px);
      ctx.fillText(text, start, top + offsetYPx * px);
      ctx.restore();
    },
  };
}

// Returns a copy of a trend chart with its values and limits converted from ratios to percent.
function convertToPercent(chart) {
  const scale = (ratio) => (ratio == null ? null : 100 * ratio);
  const [values, warning, alarm] = [chart.values, chart.warning, chart.alarm].map((row) => row.map(scale));
  const limits = { warning: scale(chart.limits.warning), alarm: scale(chart.limits.alarm) };
  return { ...chart, values, warning, alarm, limits, unit: "%" };
}

function chooseTimeUnit(seconds) {
  const units = [["days", 86400], ["h", 3600], ["min", 60]];
  return units.find(([, size]) => seconds >= 3 * size) ?? ["s", 1];
}

// By chart type. Each returns uPlot's data and options, the x and y ranges, notes and annotations.
const PLOT_BUILDERS = {
  waveform({ lines, rate_hz, unit }) {
    const rows = Object.values(lines);
    const ms = createAxisValues(rows[0], 1000 / rate_hz);
    return {
      data: [ms, ...rows],
      x: [0, ms.at(-1)],
      y: padRange(getExtent(rows.flat()), 0.08, 0.08),
      axes: [createXAxis("ms"), createYAxis(unit)],
      series: Object.keys(lines).map((label, i) => ({ label, ...PHASE_STYLES[i] })),
      notes: createPhaseLegend(lines),
    };
  },

  levels({ lines, step_s, unit, guides }) {
    const rows = Object.values(lines);
    const seconds = rows[0].map((_, i) => (i + 1 - rows[0].length) * step_s);
    const [low, high] = getExtent([...rows.flat(), ...Object.values(guides)]);
    // Without a minimum y range, the noise on a steady level would fill the plot and resemble a fault.
    const padding = Math.max(0.1 * Math.abs(high) - (high - low), 0) / 2;
    const x = padRange([Math.min(seconds[0], -1), 0], 0, 0.02);
    return {
      data: [seconds, ...rows],
      x,
      y: padRange([low - padding, high + padding], 0.1, 0.15),
      axes: [createXAxis("time before, s"), createYAxis(unit)],
      series: Object.keys(lines).map((label, i) => ({ label, ...PHASE_STYLES[i] })),
      notes: createPhaseLegend(lines),
      drawAnnotations({ drawLine, drawText }, { min }) {
        for (const [label, value] of Object.entries(guides)) {
          drawLine([x[0], value], [x[1], value], MUTED_COLOUR, { width: 1 });
          drawText(label, [min, value], MUTED_COLOUR, { offsetYPx: -8 });
        }
      },
    };
  },

  spectrum({ level_db, start_hz, bin_hz, markers, supply_hz }) {
    const [hz, db] = [createAxisValues(level_db, bin_hz).slice(1).map((x) => x + start_hz), level_db.slice(1)];
    const limits = markers.flatMap((marker) => [marker.warning_db, marker.alarm_db]);
    const sorted = db.filter((level) => level != null).sort((a, b) => a - b);
    const [low, high] = getExtent([sorted[sorted.length >> 4], sorted.at(-1), ...limits]);
    const y = [10 * Math.floor(low / 10), 10 * Math.ceil((high + (high - low) / 4) / 10)];
    const halfWidthHz = Math.max(12, ...markers.map((marker) => 1.5 * Math.abs(marker.frequency_hz - supply_hz)));
    const view = { x: [start_hz, hz.at(-1)], axes: [createXAxis("Hz"), createYAxis("dB")] };
    if (supply_hz) {
      view.x = [Math.max(0, supply_hz - halfWidthHz), supply_hz + halfWidthHz];
    } else if (!start_hz && bin_hz < 1 && hz.at(-1) > 20 && hz.at(-1) < 400) {
      // Load-related peaks may lie below a few hertz, which a linear axis cannot resolve.
      Object.assign(view, { x: [Math.max(2 * bin_hz, 0.3), hz.at(-1)], xScale: { distr: 3 } });
      view.axes[0] = createXAxis("Hz", LOG_TICKS);
    }
    return {
      ...view,
      data: [hz, db],
      y,
      series: [{ label: "level", stroke: TEXT_COLOUR, width: 1 }],
      notes: [
        ...markers.filter((marker) => !marker.level).map((marker) => [marker.reading]),
        ...(markers.some((marker) => marker.level) ? [["The dashed tick is the warning limit, and the solid one the alarm limit."]] : []),
      ],
      drawAnnotations({ drawLine, drawText }, { min, max }) {
        const visibleMarkers = markers.filter((marker) => marker.frequency_hz >= min && marker.frequency_hz <= max);
        visibleMarkers.sort((a, b) => a.frequency_hz - b.frequency_hz).forEach((marker, i) => {
          const x = marker.frequency_hz;
          const colour = LEVEL_COLOURS[marker.level];
          drawLine([x, y[0]], [x, y[1]], colour ? `${colour}30` : "#9aa4ae", colour ? { width: 12 } : { dash: [2, 3], width: 1 });
          for (const level of ["warning", "alarm"]) {
            const point = [x, marker[`${level}_db`]];
            drawLine(point, point, colour ? LEVEL_COLOURS[level] : MUTED_COLOUR, { overhangPx: 10, dash: LEVEL_DASHES[level] });
          }
          drawText(marker.label, [x, y[1]], colour ?? MUTED_COLOUR, { offsetYPx: 9 + 14 * (i % 3), bold: !!colour });
        });
      },
    };
  },

  spectrogram({ shades, columns, bin_hz, hop_s, range_db }) {
    const bytes = Uint8Array.from(atob(shades), (char) => char.charCodeAt(0));
    const image = new ImageData(columns, bytes.length / columns);
    bytes.forEach((shade, i) => image.data.set([255 - shade, 255 - 0.9 * shade, 255 - 0.62 * shade, 255], 4 * i));
    const canvas = Object.assign(document.createElement("canvas"), { width: image.width, height: image.height });
    canvas.getContext("2d").putImageData(image, 0, 0);
    const x = [-columns * hop_s, 0];
    return {
      data: [x, [null, null]],
      x,
      y: [0, image.height * bin_hz],
      fixed: true,
      axes: [createXAxis("s"), createYAxis("Hz")],
      series: [{}],
      notes: [[`Darker means higher amplitude; the range is ${range_db} dB`]],
      drawAnnotations: (_, __, { ctx, bbox }) => ctx.drawImage(canvas, bbox.left, bbox.top, bbox.width, bbox.height),
    };
  },

  trend(chart) {
    const { time_s, values, span_s, warning, alarm, limits, repairs_s, unit, active, forecast, axis: label } = chart.is_percentage ? convertToPercent(chart) : chart;
    const getLastValue = (row) => row.findLast((value) => value != null);
    const createLimitSeries = (level) => ({ label: level, stroke: active ? LEVEL_COLOURS[level] : MUTED_COLOUR, dash: LEVEL_DASHES[level], width: 1, spanGaps: true, paths: uPlot.paths.stepped({ align: 1 }) });
    const historyS = Math.max(span_s[1] - span_s[0], 1);
    // Clip a distant forecast, so that the history keeps at least a quarter of the x axis.
    const forecastS = forecast ? Math.min(1.1 * forecast.high, 3 * historyS) : 0;
    const [unitName, unitS] = chooseTimeUnit(historyS + forecastS);
    const x = [(span_s[1] - historyS) / unitS, (span_s[1] + forecastS) / unitS];
    const y = padRange(getExtent([...values, limits.warning, limits.alarm]), 0.25, 0.25);
    return {
      data: [time_s.map((seconds) => seconds / unitS), values, warning, alarm],
      x,
      y,
      axes: [createXAxis(`${label}, ${unitName}`), createYAxis(unit)],
      series: [{ label: "value", stroke: TEXT_COLOUR, points: { show: values.filter((value) => value != null).length < 12, size: 4, fill: TEXT_COLOUR } }, createLimitSeries("warning"), createLimitSeries("alarm")],
      notes: forecast ? [["Dotted: the forecast. Band: its 90 % interval.", "forecast-key"]] : [],
      drawAnnotations({ drawLine, drawText }, { max }) {
        const labelIndex = values.findLastIndex((value, i) => value != null && warning[i] === limits.warning);
        const lastIndex = values.findLastIndex((value) => value != null);
        for (const [level, row] of Object.entries({ warning, alarm })) {
          const colour = active ? LEVEL_COLOURS[level] : MUTED_COLOUR;
          // A single point draws no limit series, so its limits span the whole x axis.
          const fromX = row.filter((value) => value != null).length > 1 ? time_s[lastIndex] / unitS : x[0];
          drawLine([fromX, getLastValue(row)], [x[1], getLastValue(row)], colour, { dash: LEVEL_DASHES[level], width: 1 });
          const labelX = labelIndex < 0 || labelIndex === lastIndex ? max : Math.min(time_s[labelIndex] / unitS, max);
          drawText(`${level} ${formatShortNumber(limits[level])}`, [labelX, limits[level]], colour, { offsetYPx: level === "alarm" ? -8 : 8, preferLeft: true });
        }
        for (const seconds of repairs_s) {
          drawLine([seconds / unitS, y[0]], [seconds / unitS, y[1]], BLUE, { width: 1 });
          drawText("repaired", [seconds / unitS, y[1]], BLUE, { offsetYPx: 8 });
        }
        if (!forecast) return;
        const [low, median, high] = ["low", "median", "high"].map((bound) => [forecast[bound] / unitS, getLastValue(alarm)]);
        drawLine(low, high, `${BLUE}55`, { width: 12 });
        drawLine([0, getLastValue(values)], median, BLUE, { dash: [2, 3], width: 2 });
      },
    };
  },
};

function createElement(tag, className = "", textContent = "") {
  return Object.assign(document.createElement(tag), { className, textContent });
}

class Figure {
  constructor(chart) {
    this.node = createElement("figure", chart.kind);
    [this.container, this.notes, this.cursorReadout] = [createElement("div", "plot"), createElement("div", "notes"), createElement("span", "muted")];
    [this.age, this.resetButton] = [createElement("span", "age"), createElement("button", "", "Reset zoom")];
    this.resetButton.onclick = this.container.ondblclick = () => this.zoomTo(null);
    const caption = createElement("figcaption");
    caption.append(createElement("span", "", chart.title), this.age, this.cursorReadout, this.resetButton);
    this.node.append(caption, this.container, this.notes);
    this.resizeObserver = new ResizeObserver(() => this.resizePlot());
    this.resizeObserver.observe(this.container);
  }

  updateChart(chart) {
    this.plotSpec = PLOT_BUILDERS[chart.kind](chart);
    const { data, axes, series, xScale } = this.plotSpec;
    const notes = [
      ...(chart.captions ?? []).map(({ text, level }) => [chart.age ? `${text} (${chart.age} earlier)` : text, `evidence ${level}`]),
      ...(chart.how_to_read ? [[chart.how_to_read, "explanation"]] : []),
      ...this.plotSpec.notes,
    ];
    this.age.textContent = chart.age ? `not current: ${chart.age} old` : "";
    this.node.classList.toggle("outdated", !!chart.age);
    const layoutKey = JSON.stringify([axes, series, xScale]);
    if (layoutKey !== this.layoutKey) this.createPlot();
    this.layoutKey = layoutKey;
    this.plot.setData(data);
    const lines = notes.map(([text, className]) => createElement("p", className, text));
    if (this.notes.textContent !== notes.map(([text]) => text).join("")) this.notes.replaceChildren(...lines);
  }

  zoomTo(range) {
    this.zoom = range;
    this.resetButton.hidden = !range;
    this.plot.setData(this.plotSpec.data);
  }

  // uPlot handles only mouse input. A horizontal touch drag selects a range; a vertical one scrolls.
  enableTouchZoom(handleSelection) {
    const { plot } = this;
    const getPointerX = (event) => Math.min(Math.max(event.clientX - plot.over.getBoundingClientRect().left, 0), plot.over.clientWidth);
    let from = 0;
    const select = (to) => plot.setSelect({ left: Math.min(from, to), width: Math.abs(to - from), top: 0, height: plot.over.clientHeight }, false);
    const addTouchListener = (type, handler) => plot.over.addEventListener(type, (event) => event.pointerType === "mouse" || handler(getPointerX(event)));
    addTouchListener("pointerdown", (x) => (from = x));
    addTouchListener("pointermove", select);
    addTouchListener("pointerup", () => handleSelection(plot));
    addTouchListener("pointercancel", () => select(from));
  }

  createPlot() {
    const { data, axes, series, xScale, fixed } = this.plotSpec;
    const handleSelection = (plot) => {
      const { left, width } = plot.select;
      plot.setSelect({ width: 0, height: 0 }, false);
      if (width > 8) this.zoomTo([left, left + width].map((position) => plot.posToVal(position, "x")));
    };
    const [xUnit, yUnit] = axes.map(({ label }) => label.split(" ").at(-1));
    const updateCursorReadout = ({ cursor: { idx }, data: [x, y] }) => {
      this.cursorReadout.textContent = y[idx] == null ? "" : `${formatShortNumber(y[idx])} ${yUnit} at ${formatShortNumber(x[idx])} ${xUnit}`;
    };
    this.plot?.destroy();
    this.zoom = null;
    this.resetButton.hidden = true;
    this.plot = new uPlot({
      ...this.getSize(),
      padding: [6, 12, 0, 0],
      legend: { show: false },
      cursor: { show: !fixed, y: false, drag: { setScale: false } },
      scales: {
        x: { time: false, ...xScale, range: () => this.zoom ?? this.plotSpec.x },
        y: { range: () => this.plotSpec.y },
      },
      axes,
      series: [{}, ...series.map((line) => ({ width: 1.5, points: { show: false }, ...line, dash: line.dash?.map((length) => length * devicePixelRatio) }))],
      hooks: {
        draw: [(plot) => this.plotSpec.drawAnnotations?.(createAnnotator(plot), plot.scales.x, plot)],
        setSelect: [handleSelection],
        setCursor: [updateCursorReadout],
      },
    }, data, this.container);
    if (!fixed) this.enableTouchZoom(handleSelection);
  }

  getSize() {
    return { width: this.container.clientWidth, height: this.container.clientHeight };
  }

  resizePlot() {
    this.plot?.setSize(this.getSize());
  }

  remove() {
    this.resizeObserver.disconnect();
    this.plot.destroy();
    this.node.remove();
  }
}

const figuresBySection = {};

// Printing fires no resize callback, so the plots are resized for the print layout beforehand.
for (const [event, printing] of [["beforeprint", true], ["afterprint", false]]) {
  addEventListener(event, () => {
    document.body.classList.toggle("printing", printing);
    Object.values(figuresBySection).forEach((figures) => figures.forEach((figure) => figure.resizePlot()));
  });
}

// Draws lists of charts, keyed by the id of their container. An existing chart keeps its zoom.
function drawSections(sections) {
  for (const [id, charts] of Object.entries(sections)) {
    const section = document.getElementById(id);
    const previousFigures = figuresBySection[id] ?? new Map();
    const figures = (figuresBySection[id] = new Map());
    charts.forEach((chart, i) => {
      const key = `${chart.kind} ${chart.title}`;
      const figure = previousFigures.get(key) ?? new Figure(chart);
      previousFigures.delete(key);
      figures.set(key, figure);
      if (section.children[i] !== figure.node) section.insertBefore(figure.node, section.children[i]);
    });
    previousFigures.forEach((figure) => figure.remove());
    [...figures.values()].forEach((figure, i) => figure.updateChart(charts[i]));
  }
}
