"""An edge list gives the same graph in each form in which such lists are published, or is refused."""

from pathlib import Path

import pytest

from good_dist.tasks.listed_negatives import given_non_links
from good_sharding.errors import UserError
from good_sharding.snapshots import Snapshot
from helpers import dataset_of, edge_list, edges_of, write

LINKS = [(f"n{number % 11}", f"r{number % 3}", f"n{number % 13}") for number in range(60)]
DIRECTED = ["data.kind=edges", "data.directed=true"]
TRIPLES = [*DIRECTED, "data.header=[src, context, dst]"]


def lines(links, delimiter="\t"):
    return "\n".join(map(delimiter.join, links))


def links_of(source, *overrides):
    edges = edges_of(dataset_of(source, *overrides))
    return {(src, context, dst) for context, split, src, dst in edges if split == "all"}


@pytest.mark.parametrize("commas", ["Ames,_Iowa", "Ames,_Story,_Iowa"])
def test_commas_in_tab_separated_ids_split_nothing(commas):
    links = [(commas, "r0", "Ely,_Nevada"), *LINKS]
    assert links_of(write("t.tsv", lines(links)), *TRIPLES) == set(links)
    links = [(f"{src},_x", context, f"{dst},_y") for src, context, dst in LINKS]
    assert links_of(write("t.tsv", lines(links)), *TRIPLES) == set(links)


@pytest.mark.parametrize(
    "header", ["head relation tail", "src context dst", "entity1 rel entity2", "who what whom"]
)
def test_a_header_line_is_no_link_though_the_columns_are_named(header):
    source = write("t.tsv", lines([header.split(), *LINKS]))
    assert links_of(source, *TRIPLES) == set(LINKS)


def test_a_first_link_between_words_is_no_header():
    links = [("tea", "with", "jam"), ("milk", "in", "coffee"), ("salt", "on", "eggs")]
    assert links_of(write("t.tsv", lines(links)), *TRIPLES) == set(links)


@pytest.mark.parametrize("above", ["60", "# A graph\n# Nodes: 13 Edges: 60", "% asym unweighted\n% 60 13 13"])
@pytest.mark.parametrize("delimiter", [" ", "\t", "   "])
def test_a_count_or_comments_may_stand_above_the_links(above, delimiter):
    assert links_of(write("t.txt", f"{above}\n{lines(LINKS, delimiter)}"), *TRIPLES) == set(LINKS)


@pytest.mark.parametrize(
    "odd_links",
    [
        [('"Heroes', "r0", "n1"), ('Single_12"', "r0", "n2")],
        [("n1", "r0", '"Heroes'), ('Single_12"', "r0", "n2")],
        [("n1", "r0", '"Heroes'), ("n1", "r0", "n2")],
    ],
)
def test_stray_quotes_in_tab_separated_text_are_part_of_ids(odd_links):
    links = [*LINKS[:10], odd_links[0], *LINKS[10:40], odd_links[1], *LINKS[40:]]
    assert links_of(write("t.tsv", lines(links)), *TRIPLES) == set(links)


def test_a_list_with_no_relation_column_is_one_relation():
    pairs = [(src, dst) for src, _, dst in LINKS]
    source = write("t.txt", f"# A graph\n# FromNodeId\tToNodeId\n{lines(pairs)}")
    with pytest.raises(UserError, match=r"data\.header=\[src, dst\]"):
        dataset_of(source, *DIRECTED)
    expected = {(src, "links", dst) for src, dst in pairs}
    assert links_of(source, *DIRECTED, "data.header=[src, dst]") == expected
    assert links_of(source, *DIRECTED, "data.columns={src: FromNodeId, dst: ToNodeId}") == expected


@pytest.mark.parametrize(
    ("column", "role"), [("relation", "context"), ("edge_type", "context"), ("Year", "season")]
)
def test_a_column_that_looks_like_a_role_is_named(column, role):
    dataset = dataset_of(edge_list(LINKS, f"src,{column},dst"), *DIRECTED)
    assert dataset.advice[0].endswith(f"set data.columns.{role}={column}")


@pytest.mark.parametrize(("link", "non_link"), [("1", "0"), ("1.0", "0.0"), ("True", "False"), ("1", "-1")])
def test_a_label_of_zero_marks_a_non_link(link, non_link):
    rows = [(*triple, link if number % 2 else non_link) for number, triple in enumerate(LINKS)]
    source = edge_list([*rows, (*LINKS[1], non_link)], "src,context,dst,label")
    assert links_of(source, *DIRECTED) == set(LINKS[1::2])

    dataset = dataset_of(source, *DIRECTED)
    items = dataset.products.table["item"].to_list()
    found = [
        (items[src], context, items[dst])
        for context in dataset.metadata.contexts
        for split in ("train", "validation", "test")
        for src, dst in zip(*given_non_links(dataset, Snapshot(context, split)).nonzero(), strict=True)
    ]
    assert sorted(found) == sorted(LINKS[::2])
    assert "Dropped 1 row: a non-link that another row gives as a link." in dataset.notes


def test_non_links_keep_their_season_or_their_file():
    rows = [("a", "b", 1, 1), ("a", "c", 2, 1), ("c", "b", 2, 0), ("a", "b", 3, 0)]
    dataset = dataset_of(edge_list(rows, "src,dst,season,label"), "data.kind=edges")
    matrices = [given_non_links(dataset, Snapshot("links", season)).toarray().tolist() for season in (0, 1)]
    assert matrices == [[[0, 0, 0]] * 3, [[0, 0, 0], [0, 0, 1], [0, 1, 0]]]

    test = edge_list([("n1", "r0", "n5", 1), ("n2", "r0", "n7", 0)], "src,context,dst,label", "test.csv")
    dataset = dataset_of(edge_list(LINKS, "src,context,dst"), *DIRECTED, f"data.test={test}")
    assert [given_non_links(dataset, Snapshot("r0", split)).nnz for split in ("train", "test")] == [0, 1]


def test_a_label_column_of_captions_is_named_and_one_with_a_stray_value_is_refused():
    assert "data.columns.context=label" in dataset_of(edge_list(LINKS, "src,label,dst"), *DIRECTED).advice[0]
    with pytest.raises(UserError, match='line 4 has the label "2"'):
        dataset_of(edge_list([("a", "b", 1), ("a", "c", 0), ("b", "c", 2)], "src,dst,label"), *DIRECTED)


def test_users_and_items_with_the_same_ids_are_kept_apart():
    source = edge_list([(1, 1), (1, 2), (2, 3)], "user_id,item_id")
    settings = ["data.kind=edges", "data.columns={src: user_id, dst: item_id}"]
    with pytest.raises(UserError, match=r'"1" is an id in both.*data\.bipartite=true'):
        dataset_of(source, *settings)
    assert dataset_of(source, *settings, "data.bipartite=false").nodes == 3

    write("catalog.csv", "item,name\n1,Tea")
    dataset = dataset_of(source, *settings, "data.bipartite=true", "data.catalog=catalog.csv")
    assert dataset.stats[Snapshot("links", "all")].edges == 3
    assert dataset.products.table.select("item", "name", "type").rows() == [
        ("1", "Tea", "dst"),
        ("2", None, "dst"),
        ("3", None, "dst"),
        ("src:1", None, "src"),
        ("src:2", None, "src"),
    ]


@pytest.mark.parametrize(
    ("src", "dst", "is_advised"),
    [("drug", "gene", True), ("item_a", "item_b", False), ("source", "target", False)],
)
def test_ends_with_unlike_names_and_shared_ids_are_pointed_out(src, dst, is_advised):
    source = edge_list([(1, 2), (2, 3)], f"{src},{dst}")
    dataset = dataset_of(source, "data.kind=edges", f"data.columns={{src: {src}, dst: {dst}}}")
    assert any("data.bipartite" in advice for advice in dataset.advice) == is_advised


def test_a_bad_value_is_refused_with_its_file_and_line():
    Path("edges").mkdir()
    edge_list([("a", "b", 1)], "src,dst,weight", "edges/1.csv")
    edge_list([("a", "b", 2), ("b", "c", "heavy")], "src,dst,weight", "edges/2.csv")
    with pytest.raises(UserError, match=r'2\.csv, line 3 has the weight "heavy"'):
        dataset_of("edges", *DIRECTED)


def test_a_list_that_loses_most_rows_is_refused_with_the_reason():
    rows = [(*link, int(number % 5 == 0)) for number, link in enumerate(LINKS)]
    source = edge_list(rows, "src,context,dst,weight")
    with pytest.raises(UserError, match=r"Most rows .* 48 rows: a weight that is not positive"):
        dataset_of(source, *DIRECTED)
    assert links_of(source, *DIRECTED, "data.columns.label=weight") == set(LINKS[::5])


def test_with_no_header_lines_only_the_held_out_file_may_have_labels():
    source = write("train.txt", lines(LINKS, " "))
    test = write("test.txt", "n1 r0 n5 1\nn2 r0 n7 0")
    dataset = dataset_of(source, *DIRECTED, "data.header=[src, context, dst, label]", f"data.test={test}")
    assert given_non_links(dataset, Snapshot("r0", "test")).nnz == 1
    with pytest.raises(UserError, match=r'names 4 columns, and .*train.txt has rows such as "n5 r1 n10"'):
        dataset_of(source, *DIRECTED, "data.header=[src, context, dst, weight]")


def test_counts_above_the_links_and_a_comment_below_are_no_links():
    pairs = [(str(number), str(number % 7 + 1)) for number in range(1, 20) for _ in range(2)]
    source = write("t.txt", f"19 {len(pairs)}\n{lines(pairs, ' ')}\n# end")
    links = links_of(source, *DIRECTED, "data.header=[src, dst]")
    assert links == {(src, "links", dst) for src, dst in pairs}


def test_labels_may_be_y_and_n():
    links = [("src", "dst", "label"), ("a", "b", "Y"), ("b", "c", "N")]
    assert links_of(write("t.tsv", lines(links)), *DIRECTED) == {("a", "links", "b")}


@pytest.mark.parametrize(("label", "remarks"), [("", 0), ("knows", 1)])
def test_a_label_of_captions_is_named_once_and_a_blank_one_never(label, remarks):
    links = [("src", "dst", "Label"), *((src, dst, label) for src, _, dst in LINKS)]
    assert len(dataset_of(write("t.tsv", lines(links)), *DIRECTED).advice) == remarks
