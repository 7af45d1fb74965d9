"""The public data sets, each with the settings that a user might write for it."""

from shoal.pipeline.io.tables import read_table
from shoal.tasks.linkage import Exact, Key, Nearest, String, evaluate, link


def each(method, *columns, **options):
    return [String(column, method, **options) for column in columns]


def febrl(folder, *names):
    tables = [read_table(folder / f"febrl/dataset{name}.csv").set_index("rec_id") for name in names]
    return tables, [table.index.to_series().str.split("-").str[1] for table in tables]


def labelled(folder, path, truth, *leaks):
    table = read_table(folder / path)
    return [table.drop(columns=[truth, *leaks])], table[truth]


def mapped(folder, *paths):
    *tables, truth = (read_table(folder / path) for path in paths)
    return [t.set_index("id") for t in tables], truth.set_axis(["left", "right"], axis="columns")


def patents(folder):
    names = ["patstat_input.csv", "patstat_reference.csv"]
    table, truth = (read_table(folder / "patstat" / name).set_index("person_id") for name in names)
    return [table], truth["leuven_id"]


SETS = {
    "FEBRL 3": (febrl, "3"),
    "historical_50k": (
        labelled,
        "historical_50k/historical_figures_with_errors_50k.parquet",
        "cluster",
        "unique_id",
    ),
    "Chicago": (labelled, "chicago/csv_example_input_with_true_ids.csv", "True Id", "Id"),
    "restaurants": (labelled, "restaurants/restaurant-nophone-training.csv", "unique_id"),
    "DBLP-ACM": (
        mapped,
        "dblp_acm/DBLP2.csv",
        "dblp_acm/ACM.csv",
        "dblp_acm/DBLP-ACM_perfectMapping.csv",
    ),
    "Abt-Buy": (
        mapped,
        "abt_buy/abt.csv",
        "abt_buy/buy.csv",
        "abt_buy/abt_buy_perfect_mapping.csv",
    ),
    "patents": (patents,),
    "FEBRL 1": (febrl, "1"),
    "FEBRL 2": (febrl, "2"),
    "FEBRL 4": (febrl, "4a", "4b"),
}

SETTINGS = {
    "FEBRL 3": (
        each("jaro_winkler", "given_name", "surname", "address_1", "suburb")
        + each("levenshtein", "date_of_birth", "soc_sec_id", "postcode", edits=[1]),
        ["given_name", "surname", "date_of_birth", "postcode", "soc_sec_id"],
    ),
    "historical_50k": (
        each("jaro_winkler", "first_name", "surname", "birth_place")
        + each("levenshtein", "dob", "postcode_fake", edits=[1, 2])
        + [Exact("occupation")],
        ["surname", "dob", "postcode_fake", ("first_name", "birth_place")],
    ),
    "Chicago": (
        [
            *each("levenshtein", "Site name", "Address", clean="text"),
            Exact("Zip"),
            String("Phone", edits=[1]),
        ],
        [Key("Site name", first=5, clean="text"), Key("Address", word=0, clean="text"), "Phone"],
    ),
    "restaurants": (
        each("levenshtein", "name", "address", clean="text")
        + each("jaro_winkler", "city", "cuisine", clean="text"),
        [Key("name", first=3, clean="text"), Key("address", word=0, clean="text")],
    ),
    "DBLP-ACM": ([*each("tfidf", "title", "authors"), Exact("year")], Nearest("title")),
    "Abt-Buy": (each("tfidf", "name"), Nearest("name")),
}


def f1(data, name, configured, **options):
    """Return the F1 of clusters, or for two tables of one-to-one links."""
    load, *arguments = SETS[name]
    tables, truth = load(data / "linkage", *arguments)
    comparisons, blocking = SETTINGS[name] if configured else (None, None)
    job = link(
        *tables, comparisons=comparisons, blocking=blocking, one_to_one=len(tables) == 2, **options
    )
    return evaluate(job.compute(scheduler="sync", progress=False), truth).loc["clusters", "f1"]
