"""Whether an edit reaches only the faulty workload, judged by what uses the edited text.

A changed statement or YAML part gives new meaning to names: a variable, a file, a ConfigMap. Whatever mentions such a
name is its consumer. An assignment passes the change on to its own name. Any other consumer must be the faulty
workload's own launch. This reads the text, so it also sees programs that kvdoctor does not know and branches that it
has ruled out.
"""
