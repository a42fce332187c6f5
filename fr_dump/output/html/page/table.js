// Tables that sort by a click on a heading, and show their first rows until asked for more.

// A column has a `label`, a `value(row)` to sort by, and may have `show(value, row)`, a `hint`,
// `isText`, or a `whole` of which its value is drawn as a share. Columns that are false are skipped.
function table({ rows, of = rows.length }, allColumns, { sortBy, ascending = false, first = 12 } = {}) {
  const columns = allColumns.filter(Boolean);
  const state = { column: columns.find((one) => one.label === sortBy), ascending, most: first, filter: "" };
  const head = el("tr");
  const body = el("tbody");
  const foot = el("p.note");

  const heading = (column) => {
    const choose = () => {
      state.ascending = state.column === column ? !state.ascending : Boolean(column.isText);
      state.column = column;
      render();
      head.children[columns.indexOf(column)].firstChild.focus();
    };
    const order = state.column !== column ? "none" : state.ascending ? "ascending" : "descending";
    return el(column.isText ? "th.text" : "th", { "aria-sort": order },
      el("button", { onclick: choose, title: column.hint ?? "" }, column.label));
  };

  function render() {
    const texts = columns.filter((column) => column.isText);
    const chosen = rows.filter((row) => !state.filter ||
      texts.some((column) => String(column.value(row)).toLowerCase().includes(state.filter)));
    if (state.column) {
      const { value } = state.column;
      const sign = state.ascending ? 1 : -1;
      chosen.sort((a, b) => sign * ((value(a) > value(b)) - (value(a) < value(b))));
    }
    head.replaceChildren(...columns.map(heading));
    body.replaceChildren(...chosen.slice(0, state.most).map((row) =>
      el("tr", columns.map((column) => tableCell(column, row)))));
    const showAll = () => {
      state.most = Infinity;
      render();
    };
    foot.replaceChildren(el("span",
      chosen.length > state.most && el("button", { onclick: showAll }, `Show all ${count(chosen.length)}`),
      of > rows.length && ` ${count(of - rows.length)} more of ${count(of)} rows are left out of this page.`));
  }

  const search = rows.length > 2 * first && el("input", {
    type: "search", placeholder: "Filter", "aria-label": "Filter the rows",
    oninput: (event) => {
      state.filter = event.target.value.toLowerCase();
      render();
    },
  });
  render();
  return el("div.table", search, el("div.scroll", el("table", el("thead", head), body)), foot);
}

function tableCell(column, row) {
  const value = column.value(row);
  const shown = column.show ? column.show(value, row) : value;
  if (column.isText) {
    const onclick = (event) => event.currentTarget.classList.toggle("open");
    return el("td.text", el("div", { title: value, onclick }, shown));
  }
  if (!column.whole) return el("td", shown);
  const width = `${Math.min(100, (100 * value) / column.whole)}%`;
  return el("td", shown, el("span.share", el("span", { style: { width } }), percent(value, column.whole)));
}

function textColumn(label, key = "name") {
  return { label, value: (row) => row[key] ?? "", isText: true };
}

function timeColumn(label, key, more = {}) {
  return { label, value: (row) => row[key] ?? 0, show: exactDuration, ...more };
}

function bytesColumn(label, key) {
  return { label, value: (row) => row[key] ?? 0, show: bytes };
}

function countColumn(label, key = "count") {
  return { label, value: (row) => row[key], show: count };
}

function meanColumn() {
  return { label: "Mean", value: (row) => row.total_ms / row.count, show: duration };
}

// Of rows with a name, a count, a total and a longest.
function timingColumns(nameLabel, whole) {
  return [textColumn(nameLabel), countColumn("Count"), timeColumn("Total", "total_ms", { whole }),
    meanColumn(), timeColumn("Longest", "max_ms")];
}
