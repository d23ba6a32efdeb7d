"""The settings that `overt bigcode` first had. Later ones must not change what a command means.

They could in two ways: by making an abbreviated flag ambiguous, and by changing the hash that names
the run folder.
"""

_NAMES = """
    max_new_tokens max_length min_new_tokens min_length stop_strings prefix do_sample
    temperature top_k top_p top_h min_p typical_p epsilon_cutoff eta_cutoff repetition_penalty
    encoder_repetition_penalty no_repeat_ngram_size encoder_no_repeat_ngram_size bad_words_ids
    sequence_bias suppress_tokens begin_suppress_tokens forced_bos_token_id forced_eos_token_id
    exponential_decay_length_penalty guidance_scale remove_invalid_values renormalize_logits
    num_beams length_penalty early_stopping num_return_sequences eos_token_id bos_token_id
    pad_token_id decoder_start_token_id seed chat chat_template system_prompt
    clean_up_tokenization_spaces skip_special_tokens batch_size share_rows backend revision
    subfolder precision device modeltype trust_remote_code automodel_kwargs peft_model base_url
    served_model_name api_key_env max_requests max_retries request_timeout data_dir strip_prompt
    prompt instruction_tokens fim_tokens load_data_path n_samples limit limit_start
    generation_only scheduler devices timeout memory_mb sandbox workers share_programs
"""
FIRST_SETTINGS = frozenset(_NAMES.split())
