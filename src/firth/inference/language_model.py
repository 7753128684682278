"""A trained Transformer."""

from firth.core.settings import construct
from firth.inference.folder import ModelFolder
from firth.transformer import Transformer
from firth.transformer.vocabulary import Vocabulary


class LanguageModel:
    """`module` is the LightningModule, in evaluation mode, and `tokenizer` is the one that it trained with."""

    def __init__(self, folder: ModelFolder) -> None:
        self.tokenizer = folder.tokenizer()
        module = construct("model", folder.description.get("model"), folder.trust_code)
        if not isinstance(module, Transformer):
            raise folder.damaged("it names no Transformer")
        try:
            self.module = module.restore(folder.weights("pt")).eval()
        except (KeyError, RuntimeError) as error:
            raise folder.damaged("its weights do not match its description") from error
        module.tokenizer, module.vocabulary = self.tokenizer, Vocabulary(self.tokenizer)
        if module.vocabulary.size != len(module.counts_V):
            raise folder.damaged("its tokenizer does not match its weights")
