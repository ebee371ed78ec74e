package tokenizer

import (
	"errors"
	"fmt"
	"slices"
)

type postProcessorConfig struct {
	Type       string
	Processors []*postProcessorConfig

	CLS, SEP [2]any // a token and its id

	Single        []struct{ SpecialToken, Sequence *templatePiece }
	SpecialTokens map[string]struct{ IDs []int } `json:"special_tokens"`
}

type templatePiece struct {
	ID     string
	TypeID int `json:"type_id"`
}

func (t *Tokenizer) addPostProcessor(c *postProcessorConfig) error {
	if c == nil {
		return nil
	}
	switch c.Type {
	case "ByteLevel": // it changes only offsets
		return nil
	case "Sequence":
		for _, step := range c.Processors {
			if err := t.addPostProcessor(step); err != nil {
				return err
			}
		}
		return nil
	case "BertProcessing", "RobertaProcessing":
		first, hasFirst := c.CLS[1].(float64)
		last, hasLast := c.SEP[1].(float64)
		if !hasFirst || !hasLast {
			return fmt.Errorf("the post_processor %s lacks the id of cls or sep", c.Type)
		}
		t.surround([]int{int(first)}, []int{int(last)})
		return nil
	case "TemplateProcessing":
		return t.addTemplate(c)
	}
	return newUnsupportedError("post_processor", c.Type, "BertProcessing, ByteLevel, RobertaProcessing and TemplateProcessing")
}

func (t *Tokenizer) addTemplate(c *postProcessorConfig) error {
	groups := [][]int{nil} // of special tokens, between the sequences
	for _, piece := range c.Single {
		switch token := piece.SpecialToken; {
		case token == nil && piece.Sequence != nil && piece.Sequence.TypeID == 0:
			groups = append(groups, nil)
		case token == nil || token.TypeID != 0:
			return errors.New("the post_processor's template for a single text has a type_id other than 0, which is not supported")
		case c.SpecialTokens[token.ID].IDs == nil:
			return fmt.Errorf("the post_processor's special_tokens lack %q", token.ID)
		default:
			groups[len(groups)-1] = append(groups[len(groups)-1], c.SpecialTokens[token.ID].IDs...)
		}
	}
	if len(groups) != 2 {
		return fmt.Errorf("the post_processor's template for a single text has %d sequences; it needs 1", len(groups)-1)
	}
	t.surround(groups[0], groups[1])
	return nil
}

func (t *Tokenizer) surround(prefix, suffix []int) {
	t.Prefix, t.Suffix = slices.Concat(prefix, t.Prefix), slices.Concat(t.Suffix, suffix)
}
