"""Makes up a shop whose product photos are emoji. The last two products of each aisle have never been sold.

    python docs/corner_shop.py shop [FONT]

It writes images/, catalog.csv, sales.csv and new.csv into the folder. FONT is Noto Color Emoji.
"""

import sys
import unicodedata
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image, ImageDraw, ImageFont

FONT = "/usr/share/fonts/truetype/noto/NotoColorEmoji.ttf"  # Debian's fonts-noto-color-emoji
AISLES = {
    "fruit": "🍎🍊🍋🍉🍇🍓🍒🍑🍍🥭🍈🍏🍐",
    "bakery": "🍞🥐🥖🥨🥞🧇🍪🍩🥧🥮🫓🥯🥪",
    "clothes": "👕👖👗👘🧥🧣🧤🧦🩳🥻👙👚👔",
    "toy cars": "🚗🚕🚌🚎🚓🚑🚒🚚🚛🚜🛻🚙🚐",
    "toy animals": "🐄🐖🐑🐐🐎🐕🐈🐘🦒🦓🐪🐂🦌",
    "tools": "🔨🔧🪛🪚🔩🧲🪜🪝🔦🧰📏🪓🔪",
}
NEW, MARKETS, BASKETS = 2, {"east": 1500, "west": 1500, "north": 300}, (2, 4)


def main(folder, font):
    (folder / "images").mkdir(parents=True, exist_ok=True)
    random, catalog, shelves, sales = np.random.default_rng(0), [], [], []
    for aisle, signs in AISLES.items():
        for place, sign in enumerate(signs):
            photo = Image.new("RGB", (176, 176), "white")
            ImageDraw.Draw(photo).text((20, 24), sign, font=font, embedded_color=True)
            photo.save(folder / "images" / f"{ord(sign)}.png")
            catalog.append((ord(sign), unicodedata.name(sign).lower(), aisle, place >= len(signs) - NEW))
        shelves.append([ord(sign) for sign in signs[:-NEW]])

    for market, baskets in MARKETS.items():
        for number in range(baskets):
            day = date(2025, 1, 1) + timedelta(days=365 * number // baskets)
            items = random.choice(
                shelves[random.integers(len(shelves))], random.integers(*BASKETS), replace=False
            )
            sales += [(number, item, market, day) for item in items.tolist()]

    products = pl.DataFrame(catalog, ["item", "name", "aisle", "is_new"], orient="row")
    products.drop("is_new").write_csv(folder / "catalog.csv")
    products.filter("is_new").select("item").write_csv(folder / "new.csv")
    pl.DataFrame(sales, ["basket", "item", "context", "time"], orient="row").write_csv(folder / "sales.csv")


if __name__ == "__main__":
    main(Path(sys.argv[1]), ImageFont.truetype(sys.argv[2] if len(sys.argv) > 2 else FONT, 109))
