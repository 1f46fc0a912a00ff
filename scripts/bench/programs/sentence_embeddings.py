"""Embed a corpus, and search it."""

from sentence_transformers import SentenceTransformer
from sentences import sentences

model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
embeddings = model.encode(sentences(600))
print(model.similarity(model.encode(["a list of numbers"]), embeddings).argmax())
