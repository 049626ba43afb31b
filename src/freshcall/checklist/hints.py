"""What names hint at. These are guesses, so each finding that rests on one can be allowed."""

import re

from freshcall.simulate.names import sounds_like_read, words_in

_VERB = re.compile(
    "add|append|apply|approve|assign|buy|cancel|clear|create|delete|destroy|disable|drop|edit|enable|execute"
    "|insert|kill|modify|move|publish|purge|put|reject|remove|rename|replace|reserve|reset|revoke|save|send"
    "|set|submit|toggle|truncate|turn|update|upload|upsert|write"
)
_VERB_OR_NOUN = re.compile(
    "archive|book|charge|close|commit|deploy|exec|grant|invite|mark|merge|pay|place|pop|push|refund|register"
    "|reply|restart|transfer"
)
_ABOUT = re.compile("count|details?|diff|history|info|list|log|options|policy|reviews|search|status")
_DRY_RUN = re.compile("preview|quote|estimate")
_PERSONAL = re.compile(
    r"\b(my|me|mine|whoami|user|username|customer|account|profile|patient|employee|member|passenger|contact"
    r"|order|reservation|booking|cart|invoice|payment|balance|salary|inbox|email|phone|birth|birthday|dob"
    r"|(first|last|full) name|(home|billing|shipping) address|medical|diagnosis|diagnoses)s?\b"
)
_SECRET = re.compile(
    r"\b(password|passwd|passphrase|secret|credential|ssn|cvv|cvc|iban|pin code|otp|apikey|cookie|passport"
    r"|(access|refresh|auth|api|id|session|bearer) token|(api|private|secret|access) key|social security"
    r"|(card|account|routing|passport|security) number|credit card|(tax|national) id|password hash)s?$"
)


def changing_verb(tool: str) -> str | None:
    """Of `cancel_order` and `get_or_create_user`, but not of `get_refund` or `refund_status`."""
    words, is_verb_place = words_in(tool), True
    if not words or _DRY_RUN.fullmatch(words[-1]):
        return None
    for word in words:
        is_verb = _VERB.fullmatch(word) or (_VERB_OR_NOUN.fullmatch(word) and not _ABOUT.fullmatch(words[-1]))
        if is_verb_place and is_verb:
            return word
        is_verb_place = word in ("and", "or", "then") or (is_verb_place and not sounds_like_read(word))
    return None


def looks_personal(name: str) -> bool:
    phrase = " ".join(words_in(name))
    return bool(_PERSONAL.search(re.sub(r"\b(sort order|order by|user agent)\b", "", phrase)))


def looks_secret(name: str) -> bool:
    """`access_token` does; `next_page_token`, `has_password` and `password_changed_at` do not."""
    phrase = " ".join(words_in(name))
    return bool(_SECRET.search(phrase)) and not phrase.startswith(("has ", "is ", "requires "))
