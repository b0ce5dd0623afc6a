# Written by record.py.
model=HuggingFaceTB/SmolLM2-135M-Instruct
prompt='Why does a robot need a gyroscope?'
prompt_ids=1,9690,198,2683,359,253,5356,5646,11173,3365,3511,308,34519,28,7018,411,407,19712,8182,2,198,1,4093,198,4898,1072,253,8085,737,253,16167,15456,1819,47,2,198,1,520,9531,198
reply='A gyroscope is a crucial component in a robot'"'"'s design, as it helps maintain its orientation and stability in various'
reply_ids=49,16167,15456,1819,314,253,3202,5077,281,253,8085,506,1157,28,347,357,2311,2125,624,9872,284,7004,281,1461
reply_tokens=24
