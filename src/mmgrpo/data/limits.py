"""How much a row may hold. Past these, it is refused before it costs time or memory."""

MB = 1000**2
MAX_IMAGE_PIXELS = 128_000_000
MAX_IMAGE_BYTES = 400 * MB
# Qwen's processors refuse a narrower one.
MAX_ASPECT_RATIO = 200
MAX_IMAGES_PER_ROW = 16
# Of a CSV or JSON row, with any images that are written into it.
MAX_ROW_BYTES = 64 * MB
MAX_TEXT_CHARACTERS = 200_000
# It is read whole, unlike JSON Lines.
MAX_JSON_FILE_BYTES = 2000 * MB
