"""Train an LSTM to predict the next word."""

import torch
from sentences import WORDS
from torch import nn

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
vocabulary = {word: number for number, word in enumerate(dict.fromkeys(WORDS))}
text = torch.tensor([vocabulary[word] for word in WORDS[:32_000]]).view(20, -1).t().to(device)
embed, lstm = nn.Embedding(len(vocabulary), 200), nn.LSTM(200, 200, 2, dropout=0.2)
decode = nn.Linear(200, len(vocabulary))
parameters = nn.ModuleList([embed, lstm, decode]).to(device).parameters()
optimizer = torch.optim.Adam(parameters)
for start in range(0, len(text) - 36, 35):
    scores = decode(lstm(embed(text[start : start + 35]))[0])
    loss = nn.functional.cross_entropy(scores.flatten(0, 1), text[start + 1 : start + 36].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(loss.item())
