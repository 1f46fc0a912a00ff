"""Train a transformer so narrow that its step is all tiny operations, as a GPU job's CPU sees."""

import torch
from torch import nn
from torch.utils.data import DataLoader

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 6)
model = nn.Sequential(nn.Embedding(32, 8), encoder, nn.Linear(8, 32)).to(device)
optimizer = torch.optim.Adam(model.parameters())
for tokens in DataLoader(torch.randint(32, (2400, 8)), batch_size=4, shuffle=True):
    tokens = tokens.to(device)
    loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flip(1).flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(loss.item())
