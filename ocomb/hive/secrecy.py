"""How a secret may turn up in text, for whatever masks it."""

import json
from urllib.parse import quote, quote_plus


def spellings(secret: str) -> set[str]:
    """As it stands, and as JSON, a URL or a form would escape it."""
    in_json = {json.dumps(secret, ensure_ascii=escaped)[1:-1] for escaped in (True, False)}
    in_json |= {each.replace("/", "\\/") for each in in_json}
    return {secret, *in_json, quote(secret), quote(secret, safe=""), quote_plus(secret)}
