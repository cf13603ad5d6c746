"""What particular vendors call things, say and refuse. This is data only: add a new quirk here.

Each entry comes from the vendor's documentation, its client's source or its users' reports.
"""

import re


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


# OpenTelemetry's name for each vendor, by the end of its host's name. Any other server is named after its API.
VENDOR_OF_HOST = {
    "openai.azure.com": "azure.ai.openai",
    "cognitiveservices.azure.com": "azure.ai.openai",
    "services.ai.azure.com": "azure.ai.openai",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "aiplatform.googleapis.com": "gcp.vertex_ai",
    "anthropic.com": "anthropic",
    "deepseek.com": "deepseek",
    "groq.com": "groq",
    "mistral.ai": "mistral_ai",
    "openrouter.ai": "openrouter",
    "perplexity.ai": "perplexity",
    "api.x.ai": "x_ai",
}

# Why a reply ended. A reason that is not listed may mean that the reply is only a part.
FINISHED = {"stop", "tool_calls", "function_call", "tool_use", "end_turn", "stop_sequence", "eos", "eos_token"}
FINISHED |= {"end", "complete", "completed"}
TOKEN_LIMIT = {"length", "max_tokens", "max_output_tokens"}
CONTEXT_FULL = {"model_length", "model_context_window_exceeded"}
FILTERED = {"content_filter", "refusal", "safety", "recitation", "prohibited_content", "sensitive"}
MISSED_SCHEMA = {"schema_enforcement_failed"}  # The request is sound, so it may succeed the next time.

# What an error's code means
OVERFLOW_CODES = {"context_length_exceeded", "exceed_context_size_error"}
FILTER_CODES = {"content_filter", "content_policy_violation", "invalid_prompt"}
TOOL_SCHEMA_CODES = {"invalid_function_parameters", "invalid_json_schema"}
# Inside a stream the status is already 200, and the code stands for it.
STATUS_OF_CODE = {
    "invalid_request_error": 400,
    "billing_error": 402,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "api_error": 500,
    "server_error": 500,
    "internal_error": 500,
    "server_overloaded": 503,
    "server_is_overloaded": 503,
    "timeout_error": 504,
    "overloaded_error": 529,
}

# What an error's words or code mean
OUT_OF_CREDIT = _words(
    r"insufficient_quota|credit_balance_exhausted|billing_not_active|usage_limit_(exceeded|reached)"
    r"|credit balance is too low|spend(ing)?[_ ]limit|API usage limits"
)
OVERFLOW = _words(
    r"context[_ ](length|size|window|limit)|maximum (model |context |prompt )?length|too many (input )?tokens"
    r"|(prompt|input) (is )?too (long|large)|exceeds the maximum number of tokens"
)
TOO_MANY_TOOLS = _words(
    r"\btools\b.{0,60}(too long|maximum (number|length)|at most \d)|(too many|at most \d+) (tools|function)"
)
BAD_TOOL = _words(r"invalid schema|\b(tools|function_declarations)(\[\d|\.\d)")
TOOLS_NEED_FLAG = _words(r"\btool.{0,60}requires --")
NO_TOOLS = _words(
    r"(support|allow|unknown|unrecogni[sz]ed|unexpected|extra|no endpoints).{0,60}"
    r"\b(tool|function)(s|_choice| use| call(?! id))"
    r"|\b(tool|function)(s|[_ ]choice| use| call\w*)\b.{0,80}(support|allowed|enabled|permitted|available)"
)
NO_IMAGES = _words(
    r"\b(support|unknown variant|missing data required).{0,60}\b(image|vision|multi-?modal)"
    r"|\b(images|image[_ ](url|input)|vision|multi-?modal).{0,40}(support|not enabled)|not an? (multi-?modal|vision)"
)
NO_SUCH_MODEL = _words(r"(invalid|unknown|not a valid) model|model.{0,60}(not.found|not exist)")
USE_RESPONSES = _words("/responses|Responses API")
UNSUPPORTED = _words(r"unsupported|(not|n't) (support|permit|allow)|deprecated|only (the default|1\b)|may only be")
COMPLEX_SCHEMA = _words(r"grammar|schema.{0,40}too complex|too many (optional|parameters|states)|union type")
OUTPUT_SCHEMA_NAMES = ("response_format", "text.format", "output_config", "json_schema", "response mime type")

# If a server refuses one of these parameters, the request goes again with its substitute, or without it.
SUBSTITUTES = {
    "stop": None,
    "include": None,
    "stream_options": None,
    "cache_control": None,
    "response_format": None,
    "max_tokens": "max_completion_tokens",
}
# Reasoning models take none of these. One is dropped if it is UNSUPPORTED, and not if its value is out of range.
SAMPLING_PARAMETERS = {"temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty"}

# Other parts of a request that a server may refuse, and the words that it uses. A wire format does without each.
FILE_PARTS = "PDFs as file parts"
UNSIGNED_CALLS = "calls without a thought signature"
EARLIER_REASONING = "earlier reasoning"
STRICT_TOOLS = "strict tools"
REFUSAL_WORDS = {
    FILE_PARTS: _words(r"invalid content part type: file"),
    UNSIGNED_CALLS: _words(r"thought.signature"),
    EARLIER_REASONING: _words(
        r"(invalid|corrupted).{0,12}signature|signature is not valid|encrypted.content.{0,80}(verif|decrypt)"
        r"|(expected|start with).{0,12}thinking"
    ),
    STRICT_TOOLS: COMPLEX_SCHEMA,
}
# What is known to be refused without asking, by the start of the model's name
REFUSED_BY_MODEL = {"gemini": {FILE_PARTS, UNSIGNED_CALLS}}
# What Gemini takes in place of its signature, on a call that another model made
PLACEHOLDER_SIGNATURE = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
# The starts of the names of models that routers such as OpenRouter cache only if the request asks
CACHED_ON_REQUEST = ("anthropic/", "~anthropic/")

# Claude's limits on an image, which are the tightest
MAX_IMAGE_BASE64 = 5_000_000
MAX_IMAGE_SIDE = 8000
MANY_IMAGES = 20
MAX_SIDE_AMONG_MANY = 2000
IMAGE_TYPES = {"image/png", "image/jpeg", "image/gif", "image/webp"}

# Nobody can run these on a server of their own, so an unknown address must be a gateway to their maker.
CLOSED_MODELS = _words(r"gpt-(?!oss)|^o\d|claude|gemini|grok")
# Marks the events of Ollama, which cuts a long prompt without saying so
TRUNCATING_FINGERPRINT = "fp_ollama"
