// Shows the lists of the chosen market's products that have every word in the search box.
//
// A section's data has `products`, each [id, name]; `reasons`, which are texts; and `markets`, each an array of lists.
// A list is [product, remark, ...partners], and a partner [product, score] or [product, baskets, lift, ...reasons].
// Products and reasons are given by their numbers. Text enters the page through `append`, never as HTML.
const FIRST_LISTS = 3;
const MORE_LISTS = 20;

function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

// Without letter case and accents, so that "creme" finds "Crème".
function folded(text) {
  return text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
}

function productCell(tag, [id, name]) {
  return name ? element(tag, name, " ", element("small", id)) : element(tag, id);
}

function listRows(data, [product, remark, ...partners]) {
  const rows = partners.map(([partner, ...details]) => {
    const cells = details.slice(0, 2).map((number) => element("td", number));
    if (details.length > 1) {
      const reasons = details.slice(2).map((reason) => data.reasons[reason]);
      cells.push(element("td", element("small", reasons.join("; "))));
    }
    return element("tr", productCell("td", data.products[partner]), ...cells);
  });
  const heading = productCell("th", data.products[product]);
  heading.colSpan = rows[0].cells.length;
  if (remark) heading.append(" ", element("small", `(${remark})`));
  return element("tbody", element("tr", heading), ...rows);
}

for (const section of document.querySelectorAll(".lists")) {
  const data = JSON.parse(section.querySelector("script").textContent);
  const texts = data.products.map((product) => folded(product.join(" ")));
  const box = section.querySelector("input");
  const market = section.querySelector("select");
  const more = section.querySelector("button");
  const table = section.querySelector(".results");
  let limit;

  function show(count) {
    limit = count;
    const query = folded(box.value).trim();
    const words = query.split(/\s+/);
    const lists = data.markets[market.selectedIndex] ?? [];
    const found = lists.filter(([product]) => words.every((word) => texts[product].includes(word)));
    const isExact = ([product]) => folded(data.products[product][0]) === query;
    found.sort((first, second) => isExact(second) - isExact(first));

    table.replaceChildren(table.tHead, ...found.slice(0, limit).map((list) => listRows(data, list)));
    table.hidden = !found.length;
    more.hidden = found.length <= limit;
    section.querySelector("output").value = `${found.length.toLocaleString("en")} of ${lists.length.toLocaleString("en")} products`;
    for (const trends of section.querySelectorAll(".trends")) {
      trends.hidden = Number(trends.dataset.market) !== market.selectedIndex;
    }
  }

  const restart = () => show(box.value ? MORE_LISTS : FIRST_LISTS);
  box.addEventListener("input", restart);
  market.addEventListener("change", restart);
  more.addEventListener("click", () => show(limit + MORE_LISTS));
  restart();
}
