"""Sorts a catalogue that has no labels into categories, with a person labelling only a small part of it.

Run `python examples/catalogue.py`, or paste the cells into a notebook. It needs pandas and no server. It writes
catalogue.csv in the current folder, in which each item is labelled, accepted or left to review. docs/catalogue.md
takes the same steps on the command line.
"""

# %% The items. These are generated, and any frame with an id, some text and some columns can take their place.
import random

import pandas as pd

from ocgl.local import LocalGraph

GOODS = {
    "seating": "chair stool bench sofa armchair pouffe recliner",
    "lighting": "lamp lantern chandelier sconce spotlight pendant bulb",
    "storage": "shelf cabinet chest wardrobe basket crate locker",
    "kitchen": "pan kettle knife whisk ladle grater colander",
    "garden": "planter rake hose trellis spade shears sprinkler",
    "textiles": "rug curtain blanket cushion quilt towel throw",
    "tools": "hammer drill saw wrench chisel pliers clamp",
    "toys": "puzzle doll kite teddy yoyo marbles rattle",
}
STYLES = ["Vintage", "Large", "Small", "Handmade", "Modern", "Used", "Danish", "Folding"]
ITEMS = 3_000

rng = random.Random(0)
categories = list(GOODS)
truth = {
    f"item-{number}": rng.choices(categories, range(len(categories), 0, -1))[0] for number in range(ITEMS)
}


def item(item_id, category):
    """Returns an item. One title in five says nothing useful, and a supplier sells mostly one category."""
    good = rng.choice(GOODS[category].split() if rng.random() < 0.8 else ["set", "bargain", "gift"])
    trade = category if rng.random() < 0.6 else rng.choice(categories)
    return {
        "id": item_id,
        "title": f"{rng.choice(STYLES)} {good}",
        "price": round(rng.lognormvariate(3.5, 0.8), 2),
        "supplier": f"s{categories.index(trade)}{rng.randrange(4)}",
    }


def ask_a_person(ids):
    """Stands in for the person who looks at each item and names its category."""
    return {each: truth[each] for each in ids}


items = pd.DataFrame([item(*each) for each in truth.items()]).set_index("id")

# %% Load them, without a single label.
catalogue = LocalGraph()
catalogue.add(items, text=["title"], links=["supplier"])

# %% Label what the queue asks for: at first a random sample, and then the model's closest calls.
labels = {}
for _ in range(10):
    answers = ask_a_person(node["id"] for node in catalogue.review("margin", limit=20)["nodes"])
    catalogue.label(answers)
    labels |= answers
catalogue.flush()

# %% Predict the rest, and check a random sample. The queue's items are the hardest, so they would mislead.
sheet = pd.DataFrame(catalogue.predict(items.index.drop(list(labels)))["predictions"]).set_index("id")
sample = sheet.sample(200, random_state=0).sort_values("confidence", ascending=False)
answers = ask_a_person(sample.index)
labels |= answers

# %% Accept down to the lowest confidence at which the sample is still 99% right. It is small, so expect a little less.
precision = (sample["label"] == pd.Series(answers)).expanding().mean()
cut_off = sample["confidence"][precision >= 0.99].min()
sheet["status"] = (sheet["confidence"] >= cut_off).map({True: "accepted", False: "to review"})


# %% The sheet, with the least certain items first.
def as_plain_text(texts):
    """Puts an apostrophe before each text that a spreadsheet would run as a formula."""
    return texts.str.replace(r"^([\s=+@-])", r"'\1", regex=True)


labelled = pd.DataFrame({"label": labels, "status": "labelled"})
sheet = labelled.combine_first(sheet).join(as_plain_text(items["title"])).sort_values("confidence")
sheet[["title", "label", "confidence", "status"]].to_csv("catalogue.csv", index_label="id")

right = sheet["label"] == pd.Series(truth)[sheet.index]  # known only because the items are generated
print(f"Accepted from a confidence of {cut_off:.2f}")
print(right.groupby(sheet["status"]).agg(items="size", right="mean").round(3))
