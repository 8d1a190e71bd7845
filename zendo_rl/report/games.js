// The games section. All its state is in the address, so every view of it has a link.
const read = id => JSON.parse(document.getElementById(id).textContent);
const {sets, causes} = read("index");
const PAGE = 10;
const NOBODY = "(nobody)";

const parsed = new Map();  // a run's replays are parsed only once it is looked at
function replayOf(run, place) {
  if (!parsed.has(run)) parsed.set(run, read(`replays-${run.replays}`));
  return parsed.get(run)[place];
}

// Strings only ever become text nodes, so nothing that a model wrote is read as markup.
function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(2).filter(child => child != null && child !== false));
  return node;
}
const html = (tag, attributes, ...children) => build(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const isWin = end => end == "win";
const isLoss = end => end == "loss" || Object.hasOwn(causes, end);
const OUTCOMES = {
  "A won": a => isWin(a),
  "A lost": a => isLoss(a),
  "only A won": (a, b) => isWin(a) && isLoss(b),
  "only B won": (a, b) => isLoss(a) && isWin(b),
  "both won": (a, b) => isWin(a) && isWin(b),
  "both lost": (a, b) => isLoss(a) && isLoss(b),
  "unfinished": (...ends) => ends.includes("unfinished"),
};

function ending(end) {
  const text = isWin(end) ? "✓ won" : end == "loss" ? "✗ lost" : isLoss(end) ? `✗ ${end}` : end ?? "not played";
  return html("span", {class: isWin(end) ? "win" : isLoss(end) ? "loss" : ""}, text);
}

function viewOf(asked) {
  const set = sets.find(one => one.name == asked.set) ?? sets[0];
  const run = name => set.runs.find(one => one.name == name);
  const a = run(asked.a) ?? set.runs[0];
  const b = asked.b == NOBODY ? undefined : run(asked.b) ?? set.runs.findLast(one => one != a);
  const shown = b ? [a, b] : [a];
  const tiers = [...new Set(set.games.map(game => game[1]))];
  const met = Object.keys(causes).filter(cause => set.runs.some(one => one.ends.includes(cause)));
  const outcomes = Object.keys(OUTCOMES).filter(name => b || OUTCOMES[name].length < 2);
  const among = (choices, value) => choices.includes(value) ? value : "";
  const state = {
    set: set.name, a: a.name, b: b?.name ?? NOBODY, tier: among(tiers, asked.tier),
    outcome: among(outcomes, asked.outcome), cause: among(met, asked.cause), rule: asked.rule ?? "",
  };
  const places = [...set.games.keys()].filter(place => {
    const [, tier, family, rule] = set.games[place], ends = shown.map(one => one.ends[place]);
    return (!state.tier || tier == state.tier) && (!state.outcome || OUTCOMES[state.outcome](...ends))
      && (!state.cause || ends.includes(state.cause))
      && `${family} ${rule}`.toLowerCase().includes(state.rule.toLowerCase());
  });
  const named = set.games.findIndex(([id]) => id == asked.game);
  const place = named < 0 ? places[0] : named;
  state.game = set.games[place]?.[0] ?? "";
  return {state, set, shown, places, place, choices: {tier: tiers, outcome: outcomes, cause: met}};
}

const address = state => `#games?${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`;

function filters({state, set, choices}) {
  const names = set.runs.map(run => run.name);
  const menu = (title, name, values, any) => html("label", {}, title, html("select", {name},
    (any ? ["", ...values] : values).map(value =>
      html("option", value == state[name] ? {value, selected: ""} : {value}, value || "any"))));
  return [
    menu("Games", "set", sets.map(one => one.name)), menu("Player A", "a", names), menu("Player B", "b", [...names, NOBODY]),
    menu("Tier", "tier", choices.tier, true), menu("Outcome", "outcome", choices.outcome, true),
    menu("Cause of either's loss", "cause", choices.cause, true),
    html("label", {}, "Rule or family has", html("input", {name: "rule", type: "search", value: state.rule})),
  ];
}

function list({state, set, shown, places, place}) {
  const link = (to, ...content) => html("a", {href: address({...state, game: set.games[to][0]})}, content);
  const start = PAGE * Math.floor(Math.max(0, places.indexOf(place)) / PAGE), page = places.slice(start, start + PAGE);
  const row = one => html("tr", one == place ? {"aria-current": "true"} : {},
    html("td", {}, set.games[one][1]), html("td", {}, link(one, html("code", {}, set.games[one][3]))),
    shown.map(run => html("td", {}, ending(run.ends[one]))));
  const count = number => number.toLocaleString("en");
  return [
    html("p", {class: "pages"}, html("b", {id: "count"}, `${count(places.length)} of ${count(set.games.length)} games match`),
      places.length > PAGE && html("span", {}, `${count(start + 1)} to ${count(start + page.length)}`),
      start > 0 && link(places[start - PAGE], "previous"), start + PAGE < places.length && link(places[start + PAGE], "next")),
    html("div", {class: "scrolls"}, page.length > 0 && html("table", {},
      html("tr", {}, ["tier", "hidden rule", ...shown.map((run, side) => `${"AB"[side]}: ${run.name}`)].map(name => html("th", {}, name))),
      page.map(row))),
  ];
}

const COLOURS = {RED: "#d8402f", BLUE: "#2f6fd8", GREEN: "#2f9e55", YELLOW: "#e8c020"};
const SHAPES = {PYRAMID: "-7,10 7,10 0,-10", WEDGE: "-7,10 7,10 7,2 -7,-10", BLOCK: "-6,10 6,10 6,-10 -6,-10"};
const polygon = corners => Array.from({length: corners}, (_, corner) => 2 * Math.PI * corner / corners)
  .map(angle => `${8 * Math.sin(angle)},${-10 * Math.cos(angle)}`).join(" ");

// A piece's number has its attributes' values as digits. Its words stand beside it, so no drawing has to be decoded.
function piece(number, values) {
  const index = [];
  for (const names of values.toReversed()) {
    index.unshift(number % names.length);
    number = Math.floor(number / names.length);
  }
  const [colour, shape, size, orientation] = index.map((value, attribute) => values[attribute][value]);
  const scale = .6 + .6 * index[2] / Math.max(1, values[2].length - 1);
  const turn = values[3].length > 2 ? 360 * index[3] / values[3].length : 90 * index[3];
  const fill = COLOURS[colour] ?? (CSS.supports("color", colour) ? colour : `hsl(${67 * index[0] + 270} 60% 55%)`);
  return html("span", {class: "piece"},
    svg("svg", {width: 28, height: 28, "aria-hidden": "true"}, svg("polygon", {
      points: SHAPES[shape] ?? polygon(5 + index[1]), fill, stroke: "#1d2430", "stroke-width": .6,
      transform: `translate(14 14) rotate(${turn}) scale(${scale})`})),
    `${colour} ${shape}\n${size} ${orientation}`.toLowerCase());
}

const folded = (title, text) => text && html("details", {}, html("summary", {}, title), html("pre", {}, text));
const remarks = text => text && html("small", {}, text);

const guessed = guesses => guesses && html("details", {class: "guesses"},
  html("summary", {}, `its guesses, ${guesses.some(guess => guess[4]) ? "with" : "without"} the hidden rule`),
  html("table", {}, html("tr", {}, ["rank", "rule", "drawn", "its own check"].map(name => html("th", {}, name))),
    guesses.map(([rank, rule, draws, refuted, isRight]) => html("tr", {},
      html("td", {}, rank), html("td", {}, html("code", {}, rule), isRight && html("b", {class: "win"}, " ✓ the hidden rule")),
      html("td", {}, draws), html("td", {}, refuted ? "refuted" : "passed")))));

function zendoTurns(replay, values) {
  const example = (scene, label) => html("div", {class: "example"},
    html("b", {class: label ? "yes" : "no"}, label ? "✓ yes" : "✗ no"),
    html("div", {}, scene.map(number => piece(number, values))));
  const alive = count => html("div", {class: "alive"}, count.toLocaleString("en"), html("div", {
    style: `width: ${count && 4 + 96 * Math.log(count) / Math.log(Math.max(2, replay.alive))}%`}));
  const line = (kind, number, content, count) => html("div", {class: `turn ${kind}`},
    html("small", {}, number), html("div", {}, content), alive(count));
  const turn = ([count, scene, label, {kind = "experiment", rule, text, reasoning, guesses, remarks: said} = {}], number) => {
    const title = {submit: scene ? "Wrong rule" : "Right rule", malformed: "Malformed reply", "sent-back": "Sent back", refusal: "Refused"}[kind];
    return line(kind, String(number + 1), [
      folded("reasoning", reasoning), title && html("b", {}, title), rule && html("pre", {}, rule),
      kind == "malformed" ? html("pre", {}, text) : folded("whole reply", text),
      scene && kind == "submit" && html("div", {}, `Counterexample, which its rule labels ${label ? "no" : "yes"}:`),
      scene && example(scene, label), remarks(said), guessed(guesses)], count);
  };
  return [line("seeds", "", [html("b", {}, "Seeds"), ...replay.seeds.map(seed => example(...seed))], replay.alive),
    ...replay.turns.map(turn)];
}

const chatTurns = replay => replay.chat.map(({asked, reasoning, text, remarks: said}, number) =>
  html("div", {class: "turn"}, html("small", {}, String(number + 1)), html("div", {},
    html("pre", {class: "reading"}, asked), folded("reasoning", reasoning), html("pre", {}, text), remarks(said))));

function replays({set, shown, places, place}) {
  if (place == null) return [];
  const [id, tier, family, rule] = set.games[place];
  const side = (run, number) => {
    const end = run.ends[place], replay = replayOf(run, place);
    return html("div", {class: "side"}, html("h4", {}, `${"AB"[number]}: ${run.name} `, ending(end)),
      html("p", {class: "reading"}, replay?.error ?? causes[end] ?? "\u00a0"),
      replay ? (replay.chat ? chatTurns(replay) : zendoTurns(replay, set.worlds[tier]))
        : end && html("p", {}, "The page had no room for this game. Give ", html("code", {}, "zendo-rl show"), ` its id and ${run.file}.`));
  };
  return [
    html("h3", {}, "Hidden rule: ", html("code", {id: "rule"}, rule)),
    html("p", {class: "reading"}, [tier, family].filter(Boolean).join(", "), ", game ", html("code", {id: "game"}, id), ".",
      !places.includes(place) && " It doesn't match the filters.",
      set.worlds[tier] && " Each row is a turn, with the true label of its scene. On the right are the classes still alive, on a log scale."),
    html("div", {class: "sides"}, shown.map(side)),
  ];
}

const form = document.getElementById("filters");
let view;

function draw() {
  const [anchor, query] = location.hash.slice(1).split(/\?(.*)/);
  const target = document.getElementById(anchor), focused = document.activeElement.name;
  if (target?.tagName == "DETAILS") target.open = true;
  if (view && query == null) return;  // a link to another section leaves the games as they are
  view = viewOf(Object.fromEntries(new URLSearchParams(query)));
  for (const [id, content] of Object.entries({filters, list, replay: replays}))
    document.getElementById(id).replaceChildren(...content(view));
  if (focused) form.elements[focused]?.focus({preventScroll: true});
  return query == null ? undefined : target;
}

form.onsubmit = event => event.preventDefault();
// Another player is shown on the same game. Another filter starts from its own first game.
form.onchange = ({target: {name, value}}) => {
  location.hash = address({...view.state, [name]: value, game: name == "a" || name == "b" ? view.state.game : ""});
};
addEventListener("hashchange", draw);
draw()?.scrollIntoView();
