function a(e="",...t){let[r,...i]=e.split("."),n=document.createElement(r||"div");return n.classList.add(...i),n.append(...t.filter(s=>s||s===0)),n}function u(e,t){e.textContent!==t&&(e.textContent=t)}function g(e,t){return Object.assign(a("button",e),{type:"button",onclick:t})}function M(e){let t=new CSSStyleSheet;return t.replaceSync(e),t}var J=new Intl.NumberFormat("en",{notation:"compact",maximumSignificantDigits:3}),P=[],C=e=>J.format(e<10?+e.toFixed(1):Math.round(e));function m(e,t=0){if(t>8||Math.abs(e)>=1e15)return e.toPrecision(4);let r={minimumFractionDigits:t,maximumFractionDigits:t};return(P[t]??=new Intl.NumberFormat("en",r)).format(e)}function $(e){let t=Math.min(4,Math.floor(Math.log10(e||1)/3));return`${+(e/1e3**t).toPrecision(3)} ${["B","kB","MB","GB","TB"][t]}`}function L(e){let t=[[86400,"d"],[3600,"h"],[60,"min"],[1,"s"],[.001,"ms"]],[r,i]=t.find(([n])=>e>=n)??[1,"s"];return`${+(e/r).toFixed(e/r<10?1:0)} ${i}`}var E=`html { background: var(--page); }
body { margin: 0; padding: 0 16px 16px; }
.top { display: flex; flex-wrap: wrap; align-items: center; gap: 4px 14px; min-height: 64px; padding: 8px 2px; }
.top img { width: 24px; margin-right: -5px; }
h1 { margin: 0; font-size: 17px; font-weight: 650; letter-spacing: -0.02em; }
.title { color: var(--muted); padding-left: 14px; border-left: 1px solid var(--edge); }
.figures { display: flex; flex-wrap: wrap; gap: 4px 32px; margin-left: auto; }
.figures div { min-width: 56px; color: var(--muted); font-size: 11px; line-height: 1.25; text-align: right; }
.figures b { display: block; color: var(--text); font-size: 18px; font-weight: 600; letter-spacing: -0.01em; }
.figures .bad b { color: var(--bad); }
main { display: grid; grid-template-columns: repeat(4, minmax(0, 1fr)); grid-auto-flow: dense; gap: 12px; }
.view, .report { height: 252px; --tallest: none; --plot: 0px; }
.wide, .report, .map { grid-column: span 2; }
.map { grid-row: span 2; height: 516px; order: -3; }
.lead { order: -2; }
.sparse .lead { grid-row: span 2; height: 516px; }
.bare .map { grid-column: 1 / -1; }
.graph { grid-column: 1 / -1; order: -1; min-height: 120px; --tallest: 80vh; }
.report { order: 1; height: auto; min-height: 100px; --tallest: 290px; }
@media (max-width: 1000px) { main { grid-template-columns: repeat(2, minmax(0, 1fr)); } }
@media (max-width: 560px) { .view { grid-column: span 2; } }
`;var N=`[data-theme] {
  color-scheme: light;
  --page: #f3f5f8; --card: #fff; --raised: #f6f8fb; --line: #e1e6ed; --edge: #c3ccd8;
  --text: #17202c; --muted: #617083;
  --accent: #2563eb; --good: #059669; --warn: #d97706; --bad: #e11d48; --violet: #7c3aed; --cyan: #0891b2;
  --sea: #fafbfd; --land: #ebeff5; --border: #6d84a88c; --high: #6ba0f7; --low: #f68aa6;
  --truck: #1b2a4e; --shadow: 0 2px 10px #17202c1f;
  --mono: ui-monospace, "SF Mono", "JetBrains Mono", Menlo, Consolas, monospace;
  color: var(--text);
  font: 13px/1.4 Inter, system-ui, -apple-system, "Segoe UI", sans-serif;
  font-variant-numeric: tabular-nums;
}
[data-theme="dark"] {
  color-scheme: dark;
  --page: #0a0e14; --card: #11171f; --raised: #18202b; --line: #222c39; --edge: #3a4859;
  --text: #e6ebf2; --muted: #8b99ab;
  --accent: #5b9bff; --good: #34d399; --warn: #fbbf24; --bad: #fb7185; --violet: #a78bfa; --cyan: #22d3ee;
  --sea: #0d1219; --land: #18222f; --border: #6f8db866; --high: #2a63cc; --low: #b83260;
  --truck: #fcc24b; --shadow: 0 2px 12px #0009;
}
* { box-sizing: border-box; scrollbar-width: thin; scrollbar-color: var(--edge) transparent; }
[hidden] { display: none !important; }
button {
  font: inherit; font-size: 11.5px; color: var(--muted); background: var(--card); cursor: pointer;
  border: 1px solid var(--line); border-radius: 6px; padding: 2px 8px;
}
button:hover { color: var(--text); border-color: var(--edge); }
button[aria-pressed="true"] { color: var(--accent); border-color: var(--accent); }
.status { display: inline-flex; align-items: center; gap: 6px; color: var(--muted); font-weight: 500; }
.status::before { content: ""; width: 7px; height: 7px; border-radius: 50%; background: currentColor; }
.status.running { color: var(--good); }
.status.failed, .status.disconnected { color: var(--bad); }
`;var j=matchMedia("(prefers-color-scheme: dark)");function b(){let{jpThemeLight:e,vscodeThemeKind:t,theme:r}=document.body.dataset;return e?e==="true"?"light":"dark":t?t.includes("light")?"light":"dark":r??(j.matches?"dark":"light")}function F(e,t,r=()=>{}){let i=()=>{e.dataset.theme!==b()&&(e.dataset.theme=b(),r())};e.dataset.theme=b();let n=new MutationObserver(i);n.observe(document.body,{attributes:!0}),j.addEventListener("change",i,{signal:t}),t?.addEventListener("abort",()=>n.disconnect())}var G=2e3,[x,w,T,f]=[a("span.status"),a("span.title"),a(".figures"),a("main")],c=new Map,v=new Set,B=new IntersectionObserver(e=>e.forEach(({target:t,isIntersecting:r})=>v[r?"add":"delete"](t)),{rootMargin:"200px"}),l;function h(e,t,r){let i=new AbortController,n=import(new URL(`${t}.js`,import.meta.url)).then(s=>s.default.mount(r,i.signal));return c.set(e,{host:r,update:n,ending:i}),B.observe(f.appendChild(r)),r}function K(e){let{host:t,ending:r}=c.get(e);r.abort(),B.unobserve(t),v.delete(t),t.remove(),c.delete(e)}function Y({title:e,hasMap:t,views:r}){document.title=e?`${e} \xB7 flowgraph`:"flowgraph",u(w,e),w.hidden=!e,t&&!c.has("map")&&h("map","map",a(".map"));let i=new Set,n=r.map(o=>({...o,isWide:!o.hasChart&&o.width>3}));n.sort((o,p)=>p.hasChart-o.hasChart);let s=t?4:0;for(let o of n)o.isLead=1+o.isWide<=s&&(s-=1+o.isWide)>=0;s%2&&(n.findLast(o=>o.isLead&&!o.isWide).isWide=!0),f.className=["","","sparse","sparse","bare"][s];for(let{name:o,hasChart:p,isWide:A,isLead:R}of n){let y=(p?["chart","table"]:["table"]).map(d=>(i.add(`${d}:${o}`),f.appendChild(c.get(`${d}:${o}`)?.host??h(`${d}:${o}`,d,a()))));y.forEach((d,k)=>{d.className=`view ${A?"wide":""} ${R?"lead":""}`,d.hidden=k>0;let D=()=>y.forEach(S=>S.hidden=S===d);d.replaceChildren(p?g(k?"Chart":"Table",D):"")})}for(let o of c.keys())o.includes(":")&&!i.has(o)&&K(o)}function _(e){W(e.status);let t=[[C(e.rate),"rows a second"],[m(e.read),"rows read"],[$(e.stateBytes),"state"],e.checkpointAge!==null&&[L(e.checkpointAge),"since checkpoint"],[m(e.rejected),"rejected",e.rejected],e.errors&&[m(e.errors),"failed in a view",!0]];T.replaceChildren(...t.filter(Boolean).map(([r,i,n])=>a(n?".bad":"",a("b",r),i)))}function W(e){u(x,e),x.className=`status ${e}`}function O(){let e=[...c].filter(([,{host:t}])=>v.has(t)).map(([t])=>t);l.readyState===WebSocket.OPEN&&l.send(JSON.stringify(["index","graph",...e]))}function z(){l=new WebSocket(new URL("../frames",import.meta.url).href.replace(/^http/,"ws")),l.onopen=O,l.onclose=()=>(W("disconnected"),setTimeout(z,G)),l.onmessage=async({data:e})=>{try{for(let[t,r]of JSON.parse(await e.text()))t==="index"&&Y(r),r.kind==="graph"&&_(r),(await c.get(t)?.update)?.(r)}finally{requestAnimationFrame(O)}}}var I=g("\u25D0",()=>{document.body.dataset.theme=document.documentElement.dataset.theme==="dark"?"light":"dark"});I.title="Light or dark";var H=Object.assign(a("img"),{src:new URL("logo.svg",import.meta.url),alt:""});document.adoptedStyleSheets=[M(N+E)];F(document.documentElement);document.body.append(a("header.top",H,a("h1","flowgraph"),w,x,T,I),f);h("graph","graph",a(".graph"));for(let e of["rejected","errors"])h(e,"table",a(".report"));z();
