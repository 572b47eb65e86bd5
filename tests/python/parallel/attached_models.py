"""Models for plans that attach to a module. Each function returns a module and a batch."""

import torch
from torch import nn
from torch.nn import functional

VOCABULARY = 47  # No number of ranks divides it.


class Block(nn.Module):
    """It names its own count of heads, as most hand-written models do, and returns a pair."""

    def __init__(self, width, heads, dropout):
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.mlp = nn.Sequential(
            nn.Linear(width, 2 * width), nn.GELU(), nn.Dropout(dropout), nn.Linear(2 * width, width)
        )

    def forward(self, x):
        batch, length, width = x.shape
        normal = self.first(x)
        heads = [
            each(normal).view(batch, length, self.heads, -1).transpose(1, 2)
            for each in (self.query, self.key, self.value)
        ]
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True, dropout_p=self.dropout * self.training)
        x = x + self.out(mixed.transpose(1, 2).reshape(batch, length, width))
        return x + self.mlp(self.second(x)), None


class Decoder(nn.Module):
    def __init__(self, width=16, layers=4, dropout=0.0):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, width, padding_idx=30), nn.Embedding(32, width)
        self.blocks = nn.ModuleList(Block(width, 4, dropout) for _ in range(layers))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, VOCABULARY, bias=False)
        self.head.weight = self.tokens.weight

    def forward(self, tokens, labels=None):
        x = self.tokens(tokens) + self.positions(torch.arange(tokens.shape[1], device=tokens.device))
        for block in self.blocks:
            x, _ = block(x)
        scores = self.head(self.norm(x))
        return scores if labels is None else functional.cross_entropy(scores.flatten(0, 1), labels.flatten())


def tokens_of(batch, seq, seed=0):
    """Each sample has another number of labels that count, and the first has none."""
    generator = torch.Generator().manual_seed(seed)
    tokens, labels = torch.randint(VOCABULARY, (2, batch, seq), generator=generator)
    kept = torch.randint(1, seq + 1, (batch, 1), generator=generator)
    kept[0] *= batch == 1
    return tokens, labels.masked_fill(torch.arange(seq) >= kept, -100)


def decoder(batch=8, seq=8):
    return Decoder(), tokens_of(batch, seq)


def dropping(batch=8, seq=8):
    return Decoder(dropout=0.3), tokens_of(batch, seq)


class Regression(nn.Module):
    def __init__(self, loss):
        super().__init__()
        self.loss = loss
        self.network = nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.Tanh(), nn.Linear(16, 4))

    def forward(self, inputs, targets):
        return self.loss(self, self.network(inputs), targets)


LOSSES = {
    "rooted": lambda _, found, targets: functional.mse_loss(found, targets).sqrt(),
    "penalised": lambda model, found, targets: (found - targets).abs().mean() + model.network[0].weight.square().sum(),
    "masked": lambda _, found, targets: (found.square() * (targets > 0)).sum() / (targets > 0).sum(),
    "contrastive": lambda _, found, targets: functional.cross_entropy(found @ targets.t(), torch.arange(len(targets))),
    "centred": lambda _, found, targets: functional.mse_loss(found - found.mean(0), targets),
    "counted": lambda _, found, targets: (found - targets).square().sum() / found.shape[0],
}


def regression(loss):
    return lambda batch=8: (Regression(LOSSES[loss]), (torch.randn(batch, 6), torch.randn(batch, 4)))


def classifier(batch=8):
    """As in AlexNet, nearly all its weights are in the linear layers."""
    import models

    features = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Flatten()]
    head = [nn.Linear(8 * 36, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 12)]
    return models.Classifier(nn.Sequential(*features, *head)), (
        torch.randn(batch, 3, 10, 10),
        torch.randint(12, (batch,)),
    )


SIZES = {"vocab_size": 96, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
CONFIGS = {
    "llama_config": {
        "model_type": "llama",
        "intermediate_size": 64,
        "num_key_value_heads": 2,
        "tie_word_embeddings": True,
        **SIZES,
    },
    "mixtral_config": {
        "model_type": "mixtral",
        "intermediate_size": 32,
        "num_key_value_heads": 2,
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        **SIZES,
    },
}


def from_config(name):
    def build(batch=8, seq=8):
        import transformers

        config = transformers.AutoConfig.for_model(**CONFIGS[name])
        options = {"experts_implementation": "eager"} if "num_local_experts" in CONFIGS[name] else {}
        tokens = torch.randint(96, (batch, seq))
        return transformers.AutoModelForCausalLM.from_config(config, **options), {"input_ids": tokens, "labels": tokens}

    return build


BUILDERS = {name: regression(name) for name in LOSSES} | {name: from_config(name) for name in CONFIGS}
BUILDERS |= {"decoder": decoder, "dropping": dropping, "classifier": classifier}
