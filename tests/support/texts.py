"""Text in many scripts, and code, on which two tokenizers must agree."""

TEXTS = [
    "The quick brown fox doesn't jump; they'LL wait 1234567 days, or 3.14.",
    "Größe, naïve café, déjà vu, cafe\u0301 and İstanbul'da ¿qué?",
    "Съешь же ещё этих мягких французских булок. Ελληνικά επίσης.",
    "北京是中国的首都。GPT4发布于2023年，東京タワーとひらがな。한국어 문장입니다.",
    "नमस्ते दुनिया, क्षत्रिय। สวัสดีครับ مَرْحَبًا بالعالم שלום",
    "emoji 🦙👩‍👩‍👧 and\u00a0no-break\u3000spaces",
    "def camelCaseHTTPServer(x):\n\tif x >= 10_000:\r\n        return {'a': [1, 2]}  # ok\n\n\n",
    'for (int i=0; i<n; ++i) { puts("a/b//c\\n"); }   \n/* <think> */',
]
