"""The column headings that are recognised. Without one, `structure` looks at the numbers."""

import re

ADJUSTED = ["adjclose", "adjustedclose", "closeadj", "adjusted", "adjprice", "adjustedprice"]
ADJUSTED += ["totreturnindexgrossdvds", "調整後終値"]
_CLOSES = ["close", "closelast", "closeprice", "closingprice", "pxlast", "lastprice", "schlusskurs"]
_CLOSES += [
    "zuletzt",
    "clôture",
    "dernier",
    "cierre",
    "último",
    "chiusura",
    "fechamento",
    "收盘价",
    "收盘",
    "終値",
    "종가",
]
_ADJUSTMENT = re.compile("(?<!un)adj|ajus|aggiust|(?<!un)bereinigt|(?<!不)复权|수정")
ALSO_TICKERS = ["price", "last", "nav", "value", "prc"]
MIDPOINTS = ["prc", "dlyprc", "mthprc"]
"""CRSP's prices, which are negative where they are the middle of the bid and the ask."""
PRICES = [*ADJUSTED, *_CLOSES, *MIDPOINTS[1:], *ALSO_TICKERS]
"""The headings of price columns, in order of preference."""
FRACTIONS = ["ret", "dlyret", "mthret"]
"""The headings of CRSP's returns, which are fractions."""
RETURNS = [*FRACTIONS, "totalreturn", "return", "returns", "retx", "dailyreturn", "monthlyreturn"]
BESIDES = {"open", "high", "low", "volume", "vol", "change", "dividend", "dividends"}
NOTES = {"comment", "comments", "currency", "notes", "remarks", "source", "weekday"}
NOTES |= {"bemerkung", "bemerkungen", "kommentar", "währung", "quelle", "wochentag"}
NOTES |= {"commentaire", "remarques", "devise", "comentarios", "notas", "moneda"}
ASSETS = ["ticker", "symbol", "isin", "asset", "instrument", "security", "code", "permno", "name"]
DATES = {"date", "dates", "datum", "fecha", "data", "day", "time", "timestamp", "datetime", "month"}
DAYS = {"day", "tag", "jour", "dia", "día", "giorno", "日"}


def word(text: str) -> str:
    """Returns the text in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", text).lower()


def field_of(text: str) -> str:
    """Returns a heading's `word` without a leading number, or "adjclose" for any adjusted close."""
    plain = word(re.sub(r"^\d+\. ", "", text))
    is_adjusted = _ADJUSTMENT.search(plain) and any(x in plain for x in (*_CLOSES, "closing"))
    return ADJUSTED[0] if is_adjusted and plain not in ADJUSTED else plain
